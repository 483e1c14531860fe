// The start of a MapReduce that only merges: takes in what other jobs' Partitioners have made.
#pragma once

#include <memory>

#include "server/engine/mapreduce/shuffle.h"

namespace treadle::engine {

// Spawns tasks that add the pieces to `shuffle` as map tasks would, in memory or spilled.
void ImportPieces(Job& job, const v1::Pieces& pieces, const std::shared_ptr<Shuffle>& shuffle,
                  bool collects);

}  // namespace treadle::engine
