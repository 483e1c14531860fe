#include "server/wire/blob_refs.h"

namespace treadle::wire {
namespace {

void Collect(const v1::Payload& payload, std::vector<std::string>& ids) {
  for (const v1::BlobRange* range : RangesOf(payload)) ids.push_back(range->blob_id());
}

}  // namespace

std::vector<const v1::Payload*> PayloadsOf(const v1::JobSpec& spec) {
  std::vector<const v1::Payload*> payloads;
  if (spec.options().has_retry_on()) payloads.push_back(&spec.options().retry_on().exceptions());
  if (spec.has_call()) {
    payloads.push_back(&spec.call().function());
    payloads.push_back(&spec.call().arguments());
    return payloads;
  }
  payloads.push_back(&FunctionOf(spec));
  for (const v1::Items::Block& block : SourceOf(spec).items().blocks())
    payloads.push_back(&block.list());
  return payloads;
}

const v1::Payload& FunctionOf(const v1::JobSpec& spec) {
  if (spec.has_call()) return spec.call().function();
  if (spec.has_lane()) return spec.lane().runner();
  return spec.has_map() ? spec.map().function() : spec.map_reduce().functions();
}

const v1::Source& SourceOf(const v1::JobSpec& spec) {
  return spec.has_map() ? spec.map().source() : spec.map_reduce().source();
}

std::string_view BundleOf(const v1::JobSpec& spec) {
  for (const v1::Payload* payload : PayloadsOf(spec)) {
    if (!payload->bundle().empty()) return payload->bundle();
  }
  return {};
}

std::vector<const v1::BlobRange*> RangesOf(const v1::Payload& payload) {
  std::vector<const v1::BlobRange*> ranges;
  if (payload.data().has_blob()) ranges.push_back(&payload.data().blob());
  for (const v1::Data& buffer : payload.buffers()) {
    if (buffer.has_blob()) ranges.push_back(&buffer.blob());
  }
  return ranges;
}

std::vector<std::string> BlobIds(const v1::Failure& failure) {
  std::vector<std::string> ids;
  Collect(failure.exception(), ids);
  Collect(failure.item(), ids);
  return ids;
}

std::vector<std::string> BlobIds(const v1::ResultBatch& batch) {
  std::vector<std::string> ids = BlobIds(batch.failure());
  Collect(batch.payload(), ids);
  return ids;
}

std::vector<std::string> BlobIds(const internal::Checkpoint& checkpoint) {
  return {checkpoint.blob_ids().begin(), checkpoint.blob_ids().end()};
}

std::vector<std::string> BlobIds(const internal::Report& report) {
  if (report.has_batch()) return BlobIds(report.batch());
  if (report.has_checkpoint()) return BlobIds(report.checkpoint());
  if (report.has_item_failed()) return BlobIds(report.item_failed());
  if (report.has_failing()) return BlobIds(report.failing());
  return BlobIds(report.ended().failure());
}

}  // namespace treadle::wire
