treadle_library(engine_asyncio
  SOURCES coroutine_fiber.cc future.cc loop.cc stepper.cc task.cc work_queue.cc
  LINKS treadle_engine_fibers
  HEADERS engine/core/coroutine.h engine/core/python.h)
