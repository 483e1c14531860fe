// WatchJobs. Small values come with their notification, so most watches never read the store again.
#include <optional>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"
#include "server/store/sqlite.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

using store::JobId;
using store::Reader;

class WatchCall final : public SingleRequestHandler<v1::WatchJobsRequest, v1::WatchJobsResponse> {
 public:
  using SingleRequestHandler::SingleRequestHandler;

  bool is_nonblocking() const override {
    const concurrent::MutexLock lock(mutex_);
    return subscription_ && to_read_.empty() && notified_.changed.empty() &&
           notified_.outcomes.size() == open_.size();
  }

 private:
  struct Watched {
    uint32_t nonce = 0;
    const std::string* id = nullptr;
  };

  struct Notifications {
    absl::btree_set<JobId> changed;
    std::vector<store::Summary> outcomes;
    size_t outcome_bytes = 0;
  };

  bool is_subscriber() const override { return true; }

  absl::Status Begin() override {
    ABSL_RETURN_IF_ERROR(
        wire::CheckLimit("the watch", request_.job_ids_size(), wire::kMaxJobsPerRequest, "jobs"));
    std::vector<JobId> jobs;
    open_.reserve(request_.job_ids_size());
    for (const std::string& text : request_.job_ids()) {
      const std::optional<store::PublicId> id = store::PublicId::Parse(text);
      if (!id) return wire::NoSuchJobError(text);
      const auto [known, added] = open_.try_emplace(id->job, id->nonce, &text);
      if (known->second.nonce != id->nonce) return wire::NoSuchJobError(text);
      if (added) jobs.push_back(id->job);
    }
    to_read_.insert(jobs.begin(), jobs.end());
    subscription_.emplace(backend().coordinator.notifier(), std::move(jobs),
                          std::bind_front(&WatchCall::OnChange, this));
    return absl::OkStatus();
  }

  absl::StatusOr<Flow> Next(v1::WatchJobsResponse& response) override {
    // Taken before the snapshot, which therefore has the changes that they stand for.
    Notifications notified;
    if (const concurrent::MutexLock lock(mutex_); true) notified = std::exchange(notified_, {});
    to_read_.merge(notified.changed);
    size_t bytes = 0;
    for (store::Summary& outcome : notified.outcomes) {
      const auto found = open_.find(outcome.id.job);
      if (found == open_.end() || found->second.nonce != outcome.id.nonce) continue;
      bytes += AddValue(*found->second.id, *std::move(outcome.value), response);
      open_.erase(found);
    }
    if (!to_read_.empty()) {
      ABSL_RETURN_IF_ERROR(backend().store.Read([&](Reader& reader) {
        auto job = to_read_.begin();
        while (job != to_read_.end() && bytes < kResponseTarget) {
          bytes += Describe(reader, *job++, response);
        }
        to_read_.erase(to_read_.begin(), job);
      }));
    }
    if (open_.empty()) return Flow{.send = bytes > 0, .then = Then::kEnd};
    return Flow{.send = bytes > 0, .then = to_read_.empty() ? Then::kWait : Then::kPollAgain};
  }

  void OnChange(JobId job, const store::Summary* outcome) {
    bool is_first = false;
    if (const concurrent::MutexLock lock(mutex_); true) {
      is_first = notified_.changed.empty() && notified_.outcomes.empty();
      // A client that falls behind gets the rest from the store.
      if (outcome != nullptr && request_.bare_values() &&
          notified_.outcome_bytes < kResponseTarget) {
        notified_.outcomes.push_back(*outcome);
        notified_.outcome_bytes += outcome->value->pickle.size() + sizeof(*outcome);
      } else {
        notified_.changed.insert(job);
      }
    }
    if (is_first) context_.wake();
  }

  // These two return about how many bytes they have added.
  size_t Describe(Reader& reader, JobId job, v1::WatchJobsResponse& response) {
    const auto found = open_.find(job);
    if (found == open_.end()) return 0;
    const std::string& id = *found->second.id;
    std::optional<store::Summary> summary = reader.SummaryOf(job);
    if (!summary || summary->id.nonce != found->second.nonce)
      throw store::Error(wire::NoSuchJobError(id));
    if (!summary->is_final && request_.final_only()) return 0;
    if (summary->is_final) open_.erase(found);
    if (summary->value && request_.bare_values())
      return AddValue(id, *std::move(summary->value), response);
    v1::WatchJobsResponse::Update& update = *response.add_updates();
    reader.Describe(job, request_.include_values(), update);
    return update.ByteSizeLong();
  }

  size_t AddValue(const std::string& id, store::Summary::Value value,
                  v1::WatchJobsResponse& response) {
    auto& groups = *response.mutable_values();
    if (groups.empty() || groups.rbegin()->python_version() != value.python_version) {
      groups.Add()->set_python_version(value.python_version);
    }
    const size_t bytes = id.size() + value.pickle.size();
    groups.rbegin()->add_job_ids(id);
    groups.rbegin()->add_pickles(std::move(value.pickle));
    if (request_.mark_read()) backend().coordinator.MarkRead(id);
    return bytes;
  }

  absl::flat_hash_map<JobId, Watched> open_;  // Not yet reported as final.
  absl::btree_set<JobId> to_read_;

  mutable concurrent::Mutex mutex_;
  Notifications notified_ ABSL_GUARDED_BY(mutex_);

  std::optional<coordinator::Notifier::Subscription> subscription_;
};

}  // namespace

std::unique_ptr<Call> WatchJobs(CallContext context) {
  return std::make_unique<WatchCall>(std::move(context));
}

}  // namespace treadle::api
