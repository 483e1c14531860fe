#include "server/coordinator/admission.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/translate.h"
#include "server/scheduler/reruns.h"
#include "server/store/retention_queries.h"

namespace treadle::coordinator {
namespace {

using store::JobId;
using store::Writer;

// What a job's rows take beside its work and meta.
constexpr uint64_t kJobRowBytes = 256;

absl::Status LinkToParent(Writer& writer, store::NewJob& job) {
  if (job.options.parent_id().empty()) return absl::OkStatus();
  job.parent = writer.Resolve(job.options.parent_id());
  if (!scheduler::CanHaveChildren(writer.StoredStateOf(job.parent))) {
    return absl::FailedPreconditionError("the parent job has failed, or been cancelled");
  }
  const int32_t priority = writer.Options(job.parent).priority();
  if (priority == INT32_MAX) {
    return absl::FailedPreconditionError("a job of the highest priority can have no children");
  }
  job.options.set_priority(std::max(job.options.priority(), priority + 1));
  return absl::OkStatus();
}

absl::Status LinkToSource(Writer& writer, store::Blobs& blobs, store::NewJob& job) {
  if (job.source_id.empty()) return absl::OkStatus();
  job.source = writer.Resolve(job.source_id);
  const v1::Job source = writer.Status(job.source);
  if (source.kind() == v1::JOB_KIND_CALL) {
    return absl::InvalidArgumentError("a call has one value, so it cannot be a source of items");
  }
  // It may outlast a source that is not durable. One that is unfinished is synced at its end.
  if (!store::IsFinal(source.state())) return absl::OkStatus();
  return blobs.Sync(store::RetentionQueries(writer).UnsyncedBlobs(job.source));
}

}  // namespace

absl::Status Admission::Check() {
  std::set<std::string_view> blobs;
  for (store::NewJob& job : jobs_) {
    ABSL_RETURN_IF_ERROR(LinkToParent(writer_, job));
    ABSL_ASSIGN_OR_RETURN(const bool is_new, IsNew(job));
    if (!is_new) continue;
    ABSL_RETURN_IF_ERROR(LinkToSource(writer_, blobs_, job));
    blobs.insert(job.blobs.begin(), job.blobs.end());
    new_jobs_ += job.count();
    new_bytes_ += job.work.size() + job.meta.size() + job.count() * kJobRowBytes;
    for (const std::string& arguments : job.series) new_bytes_ += arguments.size();
  }
  // Only on the writing thread can a blob not be collected between the check and the commit.
  for (const std::string_view blob : blobs) ABSL_RETURN_IF_ERROR(blobs_.Stat(blob).status());
  return absl::OkStatus();
}

// Its request id may have been used in the store, or earlier in this request.
absl::StatusOr<bool> Admission::IsNew(const store::NewJob& job) {
  if (job.request_id.empty()) return true;
  const auto [entry, added] = known_.try_emplace(job.request_id, Known{.digest = job.digest});
  Known& known = entry->second;
  if (added) {
    const auto stored = writer_.FindRequest(job.request_id);
    if (!stored) return true;
    known = {.digest = stored->digest, .id = stored->id};
  }
  if (known.digest != job.digest) {
    return absl::AlreadyExistsError(absl::StrCat("the request id '",
                                                 absl::Utf8SafeCHexEscape(job.request_id),
                                                 "' was already used for a different job"));
  }
  if (!job.rerun || !known.id) return false;

  const scheduler::StoredState earlier = writer_.StoredStateOf(known.id->job);
  const scheduler::RerunAnswer answer = scheduler::AnswerRerun(earlier);
  if (answer == scheduler::RerunAnswer::kReopen) to_reopen_[known.id->job] = earlier.record;
  if (answer != scheduler::RerunAnswer::kReplace) return false;
  to_replace_.push_back(known.id->job);
  known.id.reset();
  return true;
}

Admission::Written Admission::Write() {
  Written written;
  for (const JobId job : to_replace_) writer_.DropRequestId(job);
  for (const auto& [job, last] : to_reopen_) written.reopened.push_back(Reopen(writer_, job, last));
  for (store::NewJob& job : jobs_) {
    // Without a request id, a job is never one that came before.
    std::optional<store::PublicId>& id = known_[job.request_id].id;
    if (!id || job.request_id.empty()) {
      id = written.inserted.emplace_back(writer_.Insert(job), &job).first;
    }
    for (size_t i = 0; i < job.count(); ++i) written.ids.push_back(id->Plus(i).ToString());
  }
  return written;
}

scheduler::Admitted Reopen(Writer& writer, JobId job, const scheduler::Record& last) {
  scheduler::Admitted admitted = ToAdmitted(job, writer.Definition(job), scheduler::Reopened(last));
  // The user may have repaired its files before retrying.
  if (admitted.policy.has_items) writer.AcceptChangedFiles(job);
  v1::Job before = writer.Status(job);
  if (!before.has_failure()) before.mutable_failure()->set_message("some of its items failed");
  writer.AddAttempt(job, before.attempts(), before.failure());
  writer.Reopen(job, admitted.record);
  writer.Discard(scheduler::DiscardForRerun(job, admitted.policy.resume));
  return admitted;
}

std::optional<std::vector<std::string>> FindStored(store::Store& store,
                                                   const std::vector<store::NewJob>& jobs) {
  std::vector<std::string> ids;
  bool has_all = false;
  const absl::Status status = store.Read([&](store::Reader& reader) {
    for (const store::NewJob& job : jobs) {
      const auto stored = reader.FindRequest(job.request_id);
      if (job.request_id.empty() || !stored || stored->digest != job.digest) return;
      if (job.rerun && scheduler::AnswerRerun(reader.StoredStateOf(stored->id.job)) !=
                           scheduler::RerunAnswer::kKeep) {
        return;
      }
      for (size_t i = 0; i < job.count(); ++i) ids.push_back(stored->id.Plus(i).ToString());
    }
    has_all = true;
  });
  return status.ok() && has_all ? std::optional(std::move(ids)) : std::nullopt;
}

}  // namespace treadle::coordinator
