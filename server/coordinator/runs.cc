#include "server/coordinator/runs.h"

namespace treadle::coordinator {
namespace {

constexpr size_t kMaxKeptBytes = size_t{32} << 20;
constexpr size_t kRunOverhead = 1024;

}  // namespace

void Runs::Keep(const store::PublicId& id, store::NewJob& job) {
  const size_t bytes = job.work.size() + kRunOverhead;
  // A job with a source must not start before that one's outcome is committed.
  if (bytes_ + bytes > kMaxKeptBytes || job.source != 0) return;
  Kept& kept = kept_[id.job];
  bytes_ += kept.bytes = bytes;
  kept.run.set_public_id(id.ToString());
  kept.run.set_not_durable(job.session != 0);
  *kept.run.mutable_spec() = std::move(job.spec);
  *kept.run.mutable_spec()->mutable_options() = std::move(job.options);
}

void Runs::Forget(store::JobId job) {
  if (const auto kept = kept_.extract(job)) bytes_ -= kept.mapped().bytes;
}

std::vector<absl::StatusOr<internal::Run>> Runs::Take(const std::vector<store::JobId>& jobs) {
  std::vector<absl::StatusOr<internal::Run>> runs(jobs.size());
  std::vector<size_t> stored;
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (const auto kept = kept_.find(jobs[i]); kept != kept_.end()) {
      runs[i] = std::move(kept->second.run);
      Forget(jobs[i]);
    } else {
      stored.push_back(i);
    }
  }
  if (stored.empty()) return runs;
  const absl::Status status = store_.Read([&](store::Reader& reader) {
    for (const size_t i : stored) {
      const absl::Status loaded = store::Reader::Tolerating([&] {
        runs[i] = reader.LoadRun(jobs[i]);
        return absl::OkStatus();
      });
      if (!loaded.ok()) runs[i] = loaded;
    }
  });
  for (const size_t i : stored) {
    if (!status.ok()) runs[i] = absl::UnavailableError(status.message());
  }
  return runs;
}

}  // namespace treadle::coordinator
