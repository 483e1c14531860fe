#include "server/coordinator/job_loader.h"

#include <map>

#include "server/store/sqlite.h"

namespace treadle::coordinator {
namespace {

constexpr size_t kMaxKeptBytes = size_t{32} << 20;
constexpr size_t kRunOverhead = 1024;
constexpr size_t kCallOverhead = 160;

}  // namespace

void JobLoader::Keep(const store::PublicId& first, store::NewJob& job) {
  const size_t shared_bytes = job.work.size() + kRunOverhead;
  // A job with a source must not start before that one's outcome is committed.
  if (bytes_ + shared_bytes > kMaxKeptBytes || job.source != 0) return;
  const auto run = std::make_shared<internal::Run>();
  run->set_public_id(first.ToString());
  run->set_not_durable(job.session.has_value());
  *run->mutable_spec() = std::move(job.spec);
  *run->mutable_spec()->mutable_options() = std::move(job.options);
  for (size_t i = 0; i < job.count(); ++i) {
    Kept& kept = kept_[first.job + i] = {
        .run = run, .id = first.Plus(i), .bytes = shared_bytes / job.count()};
    if (!job.series.empty()) {
      kept.bytes += job.series[i].size() + kCallOverhead;
      kept.arguments = std::move(job.series[i]);
    }
    bytes_ += kept.bytes;
  }
}

void JobLoader::Forget(store::JobId job) {
  if (const auto kept = kept_.extract(job)) bytes_ -= kept.mapped().bytes;
}

std::vector<absl::StatusOr<JobLoader::Loaded>> JobLoader::Take(
    const std::vector<store::JobId>& jobs) {
  std::vector<absl::StatusOr<Loaded>> runs(jobs.size());
  std::vector<size_t> stored;
  std::map<store::JobId, const internal::Run*> with_items;  // Each member of one needs a copy.
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (const auto entry = kept_.extract(jobs[i])) {
      Kept& kept = entry.mapped();
      bytes_ -= kept.bytes;
      Loaded& loaded = runs[i].emplace(Loaded{.run = std::move(kept.run)});
      if (!loaded.run->spec().has_call()) with_items[jobs[i]] = loaded.run.get();
      if (!kept.arguments) continue;
      loaded.call.emplace().set_public_id(kept.id.ToString());
      loaded.call->set_arguments(*std::move(kept.arguments));
    } else if (const auto first = with_items.find(jobs[i]); first != with_items.end()) {
      runs[i] = Loaded{.run = std::make_shared<internal::Run>(*first->second)};
    } else {
      stored.push_back(i);
    }
  }
  if (stored.empty()) return runs;
  const absl::Status status = store_.Read([&](store::Reader& reader) {
    for (const size_t i : stored) {
      const absl::Status loaded = store::CatchingBadRows([&] {
        runs[i] = Loaded{.run = std::make_shared<internal::Run>(reader.LoadRun(jobs[i]))};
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
