#include "server/store/result_syncer.h"

#include <algorithm>
#include <iterator>

#include "absl/status/status_macros.h"
#include "server/wire/blob_refs.h"

namespace treadle::store {

absl::Status ResultSyncer::Adopt(std::span<const internal::Reports> frames) {
  Syncs due;
  for (const internal::Reports& frame : frames) {
    for (const internal::Report& report : frame.reports()) ABSL_RETURN_IF_ERROR(Adopt(report, due));
  }
  if (due.empty()) return absl::OkStatus();
  absl::Status status = blobs_.SyncNames();
  for (std::future<absl::Status>& sync : due) status.Update(sync.get());
  return status;
}

absl::Status ResultSyncer::Adopt(const internal::Report& report, Syncs& due) {
  const std::pair attempt(report.job(), report.fence());
  for (const std::string& id : wire::BlobIds(report)) {
    ABSL_RETURN_IF_ERROR(blobs_.Adopt(id));
    if (report.sync() == internal::SYNC_NEVER) continue;
    Syncs& syncs = report.sync() == internal::SYNC_BEFORE_SUCCESS ? before_success_[attempt] : due;
    syncs.push_back(blobs_.StartSync(id));
  }
  if (!report.has_ended()) return absl::OkStatus();
  auto earlier = before_success_.extract(attempt);
  if (earlier && report.ended().ending() == internal::ENDING_SUCCEEDED) {
    std::ranges::move(earlier.mapped(), std::back_inserter(due));
  }
  return absl::OkStatus();
}

}  // namespace treadle::store
