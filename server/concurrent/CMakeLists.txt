treadle_library(concurrent
  SOURCES context.cc err_group.cc select.cc timer.cc wait_group.cc waiter.cc
  LINKS absl::check absl::inlined_vector absl::status Threads::Threads)
treadle_test(concurrent SOURCES channel_test.cc context_test.cc err_group_test.cc timer_test.cc)
