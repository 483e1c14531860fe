// Finds the payloads and blobs that a message refers to.
#pragma once

#include <string>
#include <vector>

#include "treadle/internal/engine.pb.h"
#include "treadle/v1/job.pb.h"

namespace treadle::wire {

// Every payload that the job needs, set or not.
std::vector<const v1::Payload*> PayloadsOf(const v1::JobSpec& spec);
const v1::Payload& FunctionOf(const v1::JobSpec& spec);
// Empty for a call or a lane.
const v1::Source& SourceOf(const v1::JobSpec& spec);
// The id of the bundle that the job needs; empty if it needs none.
std::string_view BundleOf(const v1::JobSpec& spec);
std::vector<const v1::BlobRange*> RangesOf(const v1::Payload& payload);

std::vector<std::string> BlobIds(const v1::Failure& failure);
std::vector<std::string> BlobIds(const v1::ResultBatch& batch);
std::vector<std::string> BlobIds(const internal::Checkpoint& checkpoint);
std::vector<std::string> BlobIds(const internal::Report& report);

}  // namespace treadle::wire
