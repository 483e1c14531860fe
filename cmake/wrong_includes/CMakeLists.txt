# A library that breaks both rules of treadle_library(), and the test that the build refuses it.
treadle_library(wrong_includes
  SOURCES wrong_includes.cc LINKS treadle_concurrent HEADERS concurrent/waiter.h)
set_target_properties(treadle_wrong_includes PROPERTIES
  EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)

add_test(NAME wrong_includes_are_rejected
  COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target treadle_wrong_includes)
set_tests_properties(wrong_includes_are_rejected PROPERTIES RUN_SERIAL ON
  PASS_REGULAR_EXPRESSION "FAILED.*not include server/concurrent/channel.h.*not include server/wire"
  FAIL_REGULAR_EXPRESSION "not include server/concurrent/waiter.h")
