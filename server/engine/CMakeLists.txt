# Python-free parts, which the tests and fuzz targets link too.
treadle_library(engine_plain
  SOURCES mapreduce/exact_sum.cc sources/line_breaks.cc
  LINKS absl::inlined_vector)
treadle_test(engine_plain SOURCES map/chunk_ranges_test.cc sources/line_breaks_test.cc)

# The build tree has the layout of an installation: bin/, and the Python packages in lib/treadle/.
set(packages ${PROJECT_BINARY_DIR}/lib/treadle)
file(MAKE_DIRECTORY ${packages}/treadle_engine ${PROJECT_BINARY_DIR}/bin)
file(CREATE_LINK ${Python_EXECUTABLE} ${PROJECT_BINARY_DIR}/bin/python3.14t SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client_py/src/treadle ${packages}/treadle SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/treadle_host ${packages}/treadle_host SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/__main__.py ${packages}/__main__.py SYMBOLIC)
# So that a user's Python needs nothing installed to run jobs.
foreach(dependency cloudpickle tblib)
  file(CREATE_LINK ${Python_SITELIB}/${dependency} ${packages}/${dependency} SYMBOLIC)
endforeach()
# For nested jobs and for gzip, behind any that the user's Python has.
file(MAKE_DIRECTORY ${packages}/fallback/google)
file(CREATE_LINK ${Python_SITELIB}/isal ${packages}/fallback/isal SYMBOLIC)
file(CREATE_LINK ${Python_SITELIB}/google/protobuf ${packages}/fallback/google/protobuf SYMBOLIC)
file(GLOB old_links ${packages}/treadle_engine/*.py)
file(GLOB modules CONFIGURE_DEPENDS python/treadle_engine/*.py)
foreach(folder cooperation coroutines files isolation parallel)
  list(APPEND old_links ${packages}/treadle_engine/${folder})
  list(APPEND modules ${CMAKE_CURRENT_SOURCE_DIR}/python/treadle_engine/${folder})
endforeach()
file(REMOVE ${old_links})
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${packages}/treadle_engine/${name} SYMBOLIC)
endforeach()

Python_add_library(treadle_engine MODULE WITH_SOABI
  sharing/abc_cache.cc map/plain_data.cc map/value_size.cc core/job_resources.cc core/call.cc map/callable.cc isolation/class_hooks.cc asyncio/coroutine_fiber.cc core/credit.cc core/worker_pool.cc core/dispatcher.cc map/eager_map.cc core/serve.cc core/failures.cc core/job.cc core/job_log.cc
  core/link.cc map/map.cc module.cc core/payloads.cc core/task.cc map/map_stage.cc core/watchdog.cc core/worker.cc
  sharing/immortal.cc sharing/module_sharer.cc sharing/per_thread.cc sharing/sharing_plan.cc
  core/span_writer.cc
  core/bundle_changes.cc core/scratch_file.cc core/waiting_writes.cc
  lane/lane.cc lane/io_thread.cc lane/runner.cc ../lane/python/values.cc
  mapreduce/columns.cc mapreduce/combiner.cc mapreduce/copies.cc mapreduce/fold.cc mapreduce/packer.cc
  mapreduce/combine.cc mapreduce/general_key.cc mapreduce/numbers.cc mapreduce/runs.cc
  mapreduce/grouping.cc mapreduce/unions.cc mapreduce/gc_threshold.cc mapreduce/decimals.cc
  mapreduce/map_reduce.cc mapreduce/rehash.cc mapreduce/run.cc mapreduce/run_file.cc
  mapreduce/run_format.cc mapreduce/shuffle.cc mapreduce/spiller.cc mapreduce/table.cc
  mapreduce/values.cc mapreduce/weight.cc mapreduce/importer.cc mapreduce/partitioner.cc
  sources/files.cc sources/items.cc sources/range.cc sources/results.cc sources/rows.cc
  sources/source.cc
  asyncio/future.cc asyncio/loop.cc asyncio/work_queue.cc asyncio/stepper.cc asyncio/task.cc
  fibers/await.cc fibers/binding.cc fibers/carrier.cc fibers/fiber_group.cc fibers/fiber.cc
  fibers/carrier_pool.cc fibers/interception.cc fibers/internals.cc fibers/locks.cc
  fibers/native_frames.cc fibers/poller.cc fibers/primitives.cc fibers/routine.cc fibers/select.cc
  fibers/stack.cc fibers/transfers.cc fibers/waits.cc fibers/watch.cc)
set_source_files_properties(sharing/immortal.cc fibers/internals.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(treadle_engine PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${packages}/treadle_engine)
target_link_libraries(treadle_engine PRIVATE
  treadle_concurrent treadle_engine_plain treadle_lane treadle_posix treadle_scheduler
  treadle_wire absl::cleanup absl::flat_hash_map absl::status_macros Boost::context
  pybind11::headers zstd::libzstd_shared)
# Each pair costs several calls into Python, which this spares a jump each.
target_compile_options(treadle_engine PRIVATE -fno-plt)
if(TREADLE_SANITIZE)
  # With these checks, GCC cannot compile Abseil's tables.
  target_compile_options(treadle_engine PRIVATE
    -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
endif()

add_executable(treadle-engine main.cc)
target_link_libraries(treadle-engine PRIVATE pybind11::embed)
add_dependencies(treadle-engine treadle_engine)
