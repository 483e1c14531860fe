#include "server/api/feeds.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <optional>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "server/api/validation.h"
#include "server/posix/shortage.h"
#include "server/store/sqlite.h"
#include "server/wire/blob_refs.h"
#include "server/wire/errors.h"

namespace treadle::api {
namespace {

using store::JobId;
using store::Reader;
using Then = Step::Then;

// A feed about one job. It subscribes before its first real read, so it misses no news.
template <typename Request, typename Response>
class JobFeed : public Feed<Response> {
 public:
  JobFeed(const Request& request, FeedContext context)
      : request_(request), context_(std::move(context)) {}

  absl::StatusOr<Step> Next(Response& response) final {
    if (const auto id = store::PublicId::Parse(request_.job_id()); id && !subscription_) {
      subscription_.emplace(context_.hub, std::vector{id->job},
                            [this](JobId, const store::Brief*) { context_.wake(); });
    }
    Step step;
    ABSL_RETURN_IF_ERROR(context_.store.Read(
        [&](Reader& reader) { step = Read(reader, reader.Resolve(request_.job_id()), response); }));
    return step;
  }

 protected:
  virtual Step Read(Reader& reader, JobId job, Response& response) = 0;

  const Request& request_;
  const FeedContext context_;

 private:
  std::optional<coordinator::Hub::Subscription> subscription_;
};

class ResultFeed final : public JobFeed<v1::ReadResultRequest, v1::ReadResultResponse> {
 public:
  using JobFeed::JobFeed;

 private:
  Step Read(Reader& reader, JobId job, v1::ReadResultResponse& response) override {
    *response.mutable_job() = reader.Status(job);
    response.set_generation(reader.Generation(job));
    if (std::exchange(generation_, response.generation()) != response.generation()) position_ = 0;

    const bool final = store::IsFinal(response.job().state());
    // A call's value counts only once it is the job's outcome.
    if (response.job().kind() != v1::JOB_KIND_CALL ||
        response.job().state() == v1::JOB_STATE_SUCCEEDED) {
      if (AddBatches(reader, job, response)) return {.send = true, .then = Then::kAskAgain};
    }
    if (!request_.stored_only() && EndsEarly(response.job())) {
      store::Require(absl::DataLossError("the job's stored result is damaged: a part is missing"));
    }
    // Whether a client has taken a longer result to its end, only it knows.
    if (final && response.job().kind() == v1::JOB_KIND_CALL && !NamesBlobs(response)) {
      context_.mark_read(response.job().id());
    }
    return {.send = true, .then = final || request_.stored_only() ? Then::kEnd : Then::kWait};
  }

  // For when no batch follows `position_`. Only a MapReduce's positions do not count items.
  bool EndsEarly(const v1::Job& job) const {
    return job.state() == v1::JOB_STATE_SUCCEEDED &&
           (job.kind() == v1::JOB_KIND_MAP_REDUCE ? has_gap_ : position_ < job.total());
  }

  static bool NamesBlobs(const v1::ReadResultResponse& response) {
    return !wire::BlobIds(response.job().failure()).empty() ||
           std::ranges::any_of(response.batches(),
                               [](const auto& it) { return !wire::BlobIds(it).empty(); });
  }

  // Returns whether the response is full.
  bool AddBatches(Reader& reader, JobId job, v1::ReadResultResponse& response) {
    size_t bytes = 0;
    std::vector<std::string> named;
    has_gap_ = false;
    reader.ForEachBatch(job, position_, [&](v1::ResultBatch batch) {
      has_gap_ = batch.position() != position_;
      if (has_gap_ && !request_.stored_only()) return false;
      position_ = batch.position() + batch.span();
      if (!request_.leave_blobs()) Embed(context_.store.blobs(), batch);
      bytes += batch.ByteSizeLong();
      std::ranges::move(wire::BlobIds(batch), std::back_inserter(named));
      *response.add_batches() = std::move(batch);
      return bytes < kResponseTarget;
    });
    // The client may come for these after a power cut, before it learns of the rerun.
    if (response.job().kind() == v1::JOB_KIND_MAP_REDUCE &&
        !store::IsFinal(response.job().state())) {
      store::Require(context_.store.blobs().Sync(named));
    }
    return bytes >= kResponseTarget;
  }

  uint64_t position_ = request_.position();
  uint64_t generation_ = request_.generation();
  bool has_gap_ = false;
};

class ErrorFeed final : public JobFeed<v1::ReadErrorsRequest, v1::ReadErrorsResponse> {
 public:
  using JobFeed::JobFeed;

 private:
  Step Read(Reader& reader, JobId job, v1::ReadErrorsResponse& response) override {
    size_t bytes = 0;
    reader.ForEachItemFailure(job, item_, [&](v1::Failure failure) {
      item_ = failure.item_index() + 1;
      bytes += failure.ByteSizeLong();
      *response.add_failures() = std::move(failure);
      return bytes < kResponseTarget;
    });
    return {.send = bytes > 0, .then = bytes >= kResponseTarget ? Then::kAskAgain : Then::kEnd};
  }

  uint64_t item_ = request_.first_item_index();
};

class LogFeed final : public JobFeed<v1::ReadLogRequest, v1::ReadLogResponse> {
 public:
  using JobFeed::JobFeed;

 private:
  Step Read(Reader& reader, JobId job, v1::ReadLogResponse& response) override {
    response = reader.Log(job, offset_);
    const bool any = !response.text().empty();
    if (any) offset_ = response.offset() + response.text().size();
    const bool more = request_.follow() && !store::IsFinal(reader.Status(job).state());
    return {.send = any, .then = more ? Then::kWait : Then::kEnd};
  }

  uint64_t offset_ = request_.offset();
};

class WatchFeed final : public Feed<v1::WatchJobsResponse> {
 public:
  WatchFeed(const v1::WatchJobsRequest& request, FeedContext context)
      : request_(request), context_(std::move(context)) {}

  absl::StatusOr<Step> Next(v1::WatchJobsResponse& response) override {
    if (!subscription_) {
      ABSL_RETURN_IF_ERROR(Subscribe());
    }
    // Taken before the snapshot, which therefore has the news that they stand for.
    News news;
    if (const std::scoped_lock lock(mutex_); true) news = std::exchange(news_, {});
    to_read_.merge(news.changed);
    size_t bytes = 0;
    for (store::Brief& outcome : news.outcomes) {
      const auto found = open_.find(outcome.id.job);
      if (found == open_.end() || found->second.nonce != outcome.id.nonce) continue;
      bytes += AddValue(*found->second.id, *std::move(outcome.value), response);
      open_.erase(found);
    }
    if (!to_read_.empty()) {
      ABSL_RETURN_IF_ERROR(context_.store.Read([&](Reader& reader) {
        auto job = to_read_.begin();
        while (job != to_read_.end() && bytes < kResponseTarget) {
          bytes += Describe(reader, *job++, response);
        }
        to_read_.erase(to_read_.begin(), job);
      }));
    }
    if (open_.empty()) return Step{.send = bytes > 0, .then = Then::kEnd};
    return Step{.send = bytes > 0, .then = to_read_.empty() ? Then::kWait : Then::kAskAgain};
  }

  bool only_passes_on() const override {
    const std::scoped_lock lock(mutex_);
    return to_read_.empty() && news_.changed.empty() && news_.outcomes.size() == open_.size();
  }

 private:
  struct Watched {
    uint32_t nonce = 0;
    const std::string* id = nullptr;
  };

  struct News {
    absl::btree_set<JobId> changed;
    std::vector<store::Brief> outcomes;
    size_t outcome_bytes = 0;
  };

  absl::Status Subscribe() {
    ABSL_RETURN_IF_ERROR(
        CheckLimit("the watch", request_.job_ids_size(), kMaxJobsPerRequest, "jobs"));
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
    subscription_.emplace(context_.hub, std::move(jobs), std::bind_front(&WatchFeed::Note, this));
    return absl::OkStatus();
  }

  void Note(JobId job, const store::Brief* outcome) {
    std::unique_lock lock(mutex_);
    const bool is_first = news_.changed.empty() && news_.outcomes.empty();
    // A client that falls behind gets the rest from the store.
    if (outcome != nullptr && request_.bare_values() && news_.outcome_bytes < kResponseTarget) {
      news_.outcomes.push_back(*outcome);
      news_.outcome_bytes += outcome->value->pickle.size() + sizeof(*outcome);
    } else {
      news_.changed.insert(job);
    }
    lock.unlock();
    if (is_first) context_.wake();
  }

  // These two return about how many bytes they have added.
  size_t Describe(Reader& reader, JobId job, v1::WatchJobsResponse& response) {
    const auto found = open_.find(job);
    if (found == open_.end()) return 0;
    const std::string& id = *found->second.id;
    std::optional<store::Brief> brief = reader.BriefOf(job);
    if (!brief || brief->id.nonce != found->second.nonce)
      throw store::Error(wire::NoSuchJobError(id));
    if (!brief->is_final && request_.final_only()) return 0;
    if (brief->is_final) open_.erase(found);
    if (brief->value && request_.bare_values())
      return AddValue(id, *std::move(brief->value), response);
    v1::WatchJobsResponse::Update& update = *response.add_updates();
    reader.Describe(job, request_.include_values(), update);
    return update.ByteSizeLong();
  }

  size_t AddValue(const std::string& id, store::Brief::Value value,
                  v1::WatchJobsResponse& response) {
    auto& groups = *response.mutable_values();
    if (groups.empty() || groups.rbegin()->python_version() != value.python_version) {
      groups.Add()->set_python_version(value.python_version);
    }
    const size_t bytes = id.size() + value.pickle.size();
    groups.rbegin()->add_job_ids(id);
    groups.rbegin()->add_pickles(std::move(value.pickle));
    if (request_.mark_read()) context_.mark_read(id);
    return bytes;
  }

  const v1::WatchJobsRequest& request_;
  const FeedContext context_;
  absl::flat_hash_map<JobId, Watched> open_;  // Not yet reported as final.
  absl::btree_set<JobId> to_read_;

  mutable std::mutex mutex_;
  News news_;

  std::optional<coordinator::Hub::Subscription> subscription_;
};

class BlobFeed final : public Feed<v1::DownloadBlobResponse> {
 public:
  BlobFeed(const v1::DownloadBlobRequest& request, store::Blobs& blobs)
      : range_(request.range()), whole_(request.whole()), blobs_(blobs) {}

  absl::StatusOr<Step> Next(v1::DownloadBlobResponse& response) override {
    if (sent_ == 0) {
      if (whole_) {
        ABSL_ASSIGN_OR_RETURN(const store::Blobs::Info blob, blobs_.Stat(range_.blob_id()));
        range_.set_offset(0);
        range_.set_size(blob.size);
      }
      ABSL_RETURN_IF_ERROR(CheckRange(range_, blobs_));
    }
    std::string& data = *response.mutable_data();
    data.resize(std::min(range_.size() - sent_, kResponseTarget));
    ABSL_RETURN_IF_ERROR(ReadPiece(data));
    sent_ += data.size();
    return Step{.send = true, .then = sent_ < range_.size() ? Then::kAskAgain : Then::kEnd};
  }

 private:
  // The file stays open, in case the blob is removed meanwhile, unless descriptors are short.
  absl::Status ReadPiece(std::string& data) {
    const auto read = [&](const posix::Fd& file) {
      return posix::ReadAt(file.get(), range_.offset() + sent_, data);
    };
    if (!file_.valid() && posix::MayOpen(posix::Use::kClient)) {
      ABSL_ASSIGN_OR_RETURN(file_, blobs_.Open(range_.blob_id()));
    }
    if (file_.valid()) return read(file_);
    return posix::DespiteShortage([&] {
      const absl::StatusOr<posix::Fd> file = blobs_.Open(range_.blob_id());
      return file.ok() ? read(*file) : file.status();
    });
  }

  v1::BlobRange range_;
  const bool whole_;
  store::Blobs& blobs_;
  posix::Fd file_;
  uint64_t sent_ = 0;
};

}  // namespace

void Embed(const store::Blobs& blobs, v1::ResultBatch& batch) {
  if (!batch.payload().data().has_blob()) return;
  v1::Data& data = *batch.mutable_payload()->mutable_data();
  if (data.blob().size() > kResponseTarget) return;
  const absl::StatusOr<posix::Fd> file = blobs.Open(data.blob().blob_id());
  std::string bytes(data.blob().size(), '\0');
  if (file.ok() && posix::ReadAt(file->get(), data.blob().offset(), bytes).ok()) {
    data.set_embedded(std::move(bytes));
  }
}

std::unique_ptr<Feed<v1::WatchJobsResponse>> MakeFeed(const v1::WatchJobsRequest& request,
                                                      FeedContext context) {
  return std::make_unique<WatchFeed>(request, std::move(context));
}

std::unique_ptr<Feed<v1::ReadResultResponse>> MakeFeed(const v1::ReadResultRequest& request,
                                                       FeedContext context) {
  return std::make_unique<ResultFeed>(request, std::move(context));
}

std::unique_ptr<Feed<v1::ReadErrorsResponse>> MakeFeed(const v1::ReadErrorsRequest& request,
                                                       FeedContext context) {
  return std::make_unique<ErrorFeed>(request, std::move(context));
}

std::unique_ptr<Feed<v1::ReadLogResponse>> MakeFeed(const v1::ReadLogRequest& request,
                                                    FeedContext context) {
  return std::make_unique<LogFeed>(request, std::move(context));
}

std::unique_ptr<Feed<v1::DownloadBlobResponse>> MakeFeed(const v1::DownloadBlobRequest& request,
                                                         FeedContext context) {
  return std::make_unique<BlobFeed>(request, context.store.blobs());
}

}  // namespace treadle::api
