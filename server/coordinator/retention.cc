#include "server/coordinator/retention.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "server/store/retention_queries.h"
#include "server/wire/launch.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;
using concurrent::Seconds;

// Small enough that a pass does not hold up the jobs that share its commit.
constexpr size_t kJobsPerPass = 500;
// Long enough for a client to download a large result, and for the timeline to name the job.
constexpr absl::Duration kDetachedAge = absl::Seconds(60);

}  // namespace

void Retention::MakeRoom(int64_t bytes, std::function<void()> done) {
  demands_.push_back({.bytes = bytes, .done = std::move(done)});
  next_pass_ = concurrent::Deadline::min();
}

void Retention::Consider(const Space::Measure& measure) {
  if (measure.excess() > 0) next_pass_ = std::min(next_pass_, Clock::now() + Seconds(0.1));
}

void Retention::Release(const std::vector<std::string>& blobs) {
  postponed_.insert(postponed_.end(), blobs.begin(), blobs.end());
  if (!blobs.empty()) next_pass_ = concurrent::Deadline::min();
}

void Retention::Tick() {
  // The first pass comes before any job is handed out.
  const absl::Cleanup later = [this] { engines_have_had_jobs_ = true; };
  const concurrent::Deadline now = Clock::now();
  if (now < next_pass_) return;
  const auto pass = std::make_shared<Pass>(std::exchange(demands_, {}));
  // During a backup, removing jobs would free none of their blobs, and so go on too far.
  if (!store_.blobs().TryLockForRemoval().ok()) {
    next_pass_ = now + Seconds(1);
    return EndPass(*pass, /*committed=*/false);
  }
  RemoveBlobs(std::exchange(postponed_, {}));
  store_.MeasureScratch();
  const bool crowded = space_.Now().excess() > 0;
  Sweep(now, crowded);
  next_pass_ = now + Seconds(std::clamp(options_.max_age_seconds / 4, 0.1, crowded ? 1.0 : 10.0));
  commits_.Propose(
      {.write =
           [this, pass](store::Writer& writer) {
             RemoveJobs(writer, *pass);
             return Followup();
           },
       .done = [this, pass](const absl::Status& status) { EndPass(*pass, status.ok()); }});
}

void Retention::RemoveJobs(store::Writer& writer, Pass& pass) {
  pass.released.clear();
  pass.removed = 0;
  const Space::Measure measure = space_.Now();
  const auto rows_before = static_cast<int64_t>(writer.UsedBytes());
  int64_t blob_bytes = 0;  // Some may be shared, in which case the next pass goes on from here.
  const auto remove = [&](const std::vector<store::JobId>& jobs, int64_t enough) {
    for (const store::JobId job : jobs) {
      if (enough != INT64_MAX &&
          blob_bytes + rows_before - static_cast<int64_t>(writer.UsedBytes()) >= enough) {
        return;
      }
      for (std::string& blob : writer.Remove(job)) {
        const absl::StatusOr<store::Blobs::Info> info = store_.blobs().Stat(blob);
        blob_bytes += info.ok() ? static_cast<int64_t>(info->size) : 0;
        pass.released.push_back(std::move(blob));
      }
      ++pass.removed;
    }
  };
  // On a full disk the transaction must fit in what is left of the log.
  const size_t most = measure.room < 0 ? kJobsPerPass / 10 : kJobsPerPass;
  const absl::Time now = absl::Now();
  store::RetentionQueries queries(writer);
  remove(queries.Expirable(now - absl::Seconds(options_.max_age_seconds), most), INT64_MAX);
  remove(queries.Detached(now - kDetachedAge, most), INT64_MAX);
  if (measure.excess() > 0) {
    remove(queries.Disposable(now - absl::Seconds(options_.min_age_seconds), most),
           measure.excess());
  }
  int64_t wanted = 0;
  for (const Demand& demand : pass.demands) wanted = std::max(wanted, demand.bytes);
  if (wanted > 0) remove(queries.Disposable(absl::InfiniteFuture(), most), wanted - measure.room);
  // The rows of a job that was too large leave free pages too, which a blob cannot use.
  pass.shrunk = (pass.removed > 0 || (wanted > 0 && measure.disk_is_limit)) &&
                writer.Shrink(store_.DiskRoom());
}

void Retention::EndPass(Pass& pass, bool committed) {
  const bool freed = committed && (pass.removed > 0 || pass.shrunk);
  if (freed) {
    RemoveBlobs(pass.released);
    if (const Space::Measure measure = space_.Now();
        measure.disk_is_limit && (measure.excess() > 0 || !pass.demands.empty())) {
      store_.Checkpoint();
    }
    if (pass.removed >= kJobsPerPass / 10 || !pass.released.empty()) {
      next_pass_ = concurrent::Deadline::min();
    }
  }
  if (store_.reserve().size() < store_.reserve().full_size() &&
      store_.DiskRoom() > -store_.overhead() / 2) {
    store_.reserve().Refill();
  }
  for (Demand& demand : pass.demands) {
    const bool goes_on = freed && space_.Now().room < demand.bytes;
    goes_on ? MakeRoom(demand.bytes, std::move(demand.done)) : demand.done();
  }
}

void Retention::RemoveBlobs(const std::vector<std::string>& released, absl::Duration grace) {
  if (released.empty()) return;
  const absl::StatusOr<posix::Fd> lock = store_.blobs().TryLockForRemoval();
  if (!lock.ok()) {
    postponed_.insert(postponed_.end(), released.begin(), released.end());
    return;
  }
  const absl::Status status = store_.Read([&](store::Reader& reader) {
    for (const std::string& blob : released) {
      const absl::StatusOr<store::Blobs::Info> info = store_.blobs().Stat(blob);
      if (!info.ok() || store::RetentionQueries(reader).IsBlobUsed(blob)) continue;
      // Somebody has uploaded the same bytes again, and may be about to submit them.
      const bool awaited =
          blob[0] != wire::kResultBlobPrefix && info->written > absl::Now() - grace;
      if (!awaited) store_.blobs().Remove(*info);
    }
  });
  if (!status.ok()) spdlog::error("cannot collect blobs: {}", status.message());
}

void Retention::Sweep(concurrent::Deadline now, bool crowded) {
  if (orphans_.valid() && orphans_.wait_for(Seconds(0)) == std::future_status::ready) {
    RemoveBlobs(orphans_.get());
  }
  if (now < last_sweep_ + Seconds(crowded ? 1 : 600)) return;
  last_sweep_ = now;
  if (crowded || !engines_have_had_jobs_) {
    // Uploads that no job came for make way before any job does.
    const absl::Duration grace =
        crowded ? absl::Seconds(std::max(options_.min_age_seconds, 2.0)) : kOrphanGrace;
    RemoveBlobs(FindOrphans(grace, engines_have_had_jobs_), grace);
  } else if (!orphans_.valid()) {
    // It looks at every blob, and nothing depends on when it ends.
    orphans_ = std::async(std::launch::async, [this] { return FindOrphans(kOrphanGrace, true); });
  }
}

std::vector<std::string> Retention::FindOrphans(absl::Duration grace, bool results_may_come) const {
  const absl::Time now = absl::Now();
  // A result may be on its way to a commit, unless its engine belonged to an earlier daemon.
  const absl::Time results = results_may_come ? now - kOrphanGrace : absl::InfiniteFuture();
  const std::vector<store::Blobs::Info> blobs = store_.blobs().List();
  std::vector<std::string> orphans;
  const absl::Status status = store_.Read([&](store::Reader& reader) {
    for (const store::Blobs::Info& blob : blobs) {
      const absl::Time cutoff = blob.id[0] == wire::kResultBlobPrefix ? results : now - grace;
      if (blob.written < cutoff && !store::RetentionQueries(reader).IsBlobUsed(blob.id))
        orphans.push_back(blob.id);
    }
  });
  if (!status.ok()) spdlog::error("cannot look for unused blobs: {}", status.message());
  return orphans;
}

}  // namespace treadle::coordinator
