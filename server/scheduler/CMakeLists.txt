treadle_library(scheduler
  SOURCES backlog.cc budget.cc crashes.cc deliveries.cc engines.cc processes.cc scheduler.cc
  LINKS absl::check)
treadle_test(scheduler
  SOURCES budget_test.cc scheduler_test.cc simulation_test.cc
  LINKS absl::overload)
