# The first line is the path of each pair. It is one batch, so that it can be inlined.
treadle_library(engine_mapreduce
  SOURCES combine.cc combiner.cc copies.cc exact_sum.cc fold.cc general_key.cc numbers.cc packer.cc runs.cc
          columns.cc decimals.cc grouping.cc map_reduce.cc run.cc shuffle.cc table.cc unions.cc values.cc
          gc_threshold.cc importer.cc partitioner.cc run_file.cc run_format.cc spiller.cc
  LINKS treadle_engine_map)
