#include "server/coordinator/retention.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/wire/launch.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;
using concurrent::Seconds;

// Small enough that a pass does not hold up the jobs that share its commit.
constexpr size_t kJobsPerPass = 500;
// Long enough for a client to download a large result, and for the timeline to name the job.
constexpr absl::Duration kDisownedAge = absl::Seconds(60);

}  // namespace

absl::Status Retention::CheckRoom(uint64_t bytes, uint64_t unwritten) const {
  if (database_bytes_ + store_.blobs().bytes() + bytes > options_.max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the store is full: its limit (--max-store-size) is ", options_.max_bytes,
        " bytes; acknowledge results on named queues, or wait for older jobs to expire"));
  }
  if (store_.blobs().FreeDisk() < options_.disk_reserve + unwritten) {
    return absl::ResourceExhaustedError("the daemon's disk is full");
  }
  return absl::OkStatus();
}

// How far the store is above the mark from which old jobs make way for new ones.
int64_t Retention::Excess() const {
  return bytes() - static_cast<int64_t>(options_.max_bytes / 4 * 3);
}

void Retention::Measure(store::Reader& reader) {
  database_bytes_ = reader.UsedBytes();
  if (Excess() > 0) next_pass_ = std::min(next_pass_, Clock::now() + Seconds(0.1));
}

void Retention::Release(const std::vector<std::string>& blobs) {
  postponed_.insert(postponed_.end(), blobs.begin(), blobs.end());
  if (!blobs.empty()) next_pass_ = concurrent::Deadline::min();
}

void Retention::Settle() {
  // The first pass comes before any job is handed out.
  const absl::Cleanup later = [this] { engines_have_had_jobs_ = true; };
  const concurrent::Deadline now = Clock::now();
  if (now < next_pass_) return;
  // During a backup, removing jobs would free none of their blobs, and so go on too far.
  if (!store_.blobs().TryLockForRemoval().ok()) {
    next_pass_ = now + Seconds(1);
    return;
  }
  RemoveBlobs(std::exchange(postponed_, {}));
  Sweep(now);
  next_pass_ =
      now + Seconds(std::clamp(options_.max_age_seconds / 4, 0.1, Excess() > 0 ? 1.0 : 10.0));

  auto released = std::make_shared<std::vector<std::string>>();
  auto more = std::make_shared<bool>(false);
  ledger_.Propose({.write =
                       [this, released, more](store::Writer& writer) {
                         *more = RemoveJobs(writer, *released);
                         return absl::OkStatus();
                       },
                   .done =
                       [this, released, more](const absl::Status& status) {
                         if (!status.ok()) return;
                         RemoveBlobs(*released);
                         if (*more) next_pass_ = concurrent::Deadline::min();
                       }});
}

bool Retention::RemoveJobs(store::Writer& writer, std::vector<std::string>& released) {
  const auto older_than = [&](double seconds) {
    return writer.Expirable(absl::Now() - absl::Seconds(seconds), kJobsPerPass);
  };
  size_t removed = 0;
  const auto remove = [&](store::JobId job) {
    std::ranges::move(writer.Remove(job), std::back_inserter(released));
    ++removed;
  };
  for (const store::JobId job : older_than(options_.max_age_seconds)) remove(job);
  for (const store::JobId job : writer.Disowned(absl::Now() - kDisownedAge, kJobsPerPass))
    remove(job);
  database_bytes_ = writer.UsedBytes();
  if (Excess() > 0) {
    for (const store::JobId job : older_than(options_.min_age_seconds)) {
      // What blobs free is known only once they are gone, so the next pass goes on from here.
      if (Excess() <= 0 || !released.empty()) break;
      remove(job);
      database_bytes_ = writer.UsedBytes();
    }
  }
  if (removed > 0) writer.Shrink();
  return removed >= kJobsPerPass || !released.empty();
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
      if (!info.ok() || reader.IsBlobUsed(blob)) continue;
      // Somebody has uploaded the same bytes again, and may be about to submit them.
      const bool awaited =
          blob[0] != wire::kResultBlobPrefix && info->written > absl::Now() - grace;
      if (!awaited) store_.blobs().Remove(*info);
    }
  });
  if (!status.ok()) spdlog::error("cannot collect blobs: {}", status.message());
}

void Retention::Sweep(concurrent::Deadline now) {
  if (orphans_.valid() && orphans_.wait_for(Seconds(0)) == std::future_status::ready) {
    RemoveBlobs(orphans_.get());
  }
  const bool crowded = Excess() > 0;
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
  const std::vector<store::Blobs::Info> blobs = store_.blobs().Survey();
  std::vector<std::string> orphans;
  const absl::Status status = store_.Read([&](store::Reader& reader) {
    for (const store::Blobs::Info& blob : blobs) {
      const absl::Time cutoff = blob.id[0] == wire::kResultBlobPrefix ? results : now - grace;
      if (blob.written < cutoff && !reader.IsBlobUsed(blob.id)) orphans.push_back(blob.id);
    }
  });
  if (!status.ok()) spdlog::error("cannot look for unused blobs: {}", status.message());
  return orphans;
}

}  // namespace treadle::coordinator
