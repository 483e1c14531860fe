#include "server/api/validation.h"

#include <algorithm>
#include <set>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/api/registered.h"
#include "server/coordinator/job_options.h"
#include "server/store/sha256.h"
#include "server/wire/blob_refs.h"
#include "server/wire/launch.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

// Such an id is made from the job's values, whose pickles may differ from one process to the next.
constexpr std::string_view kChildRequestPrefix = "treadle-child/";
constexpr size_t kMaxLaneName = 100;
constexpr size_t kMaxPythonBytes = 8192;
constexpr size_t kMaxReasonBytes = 1024;
constexpr uint32_t kMaxShares = 1 << 24;
constexpr uint32_t kMaxPartitions = 1 << 16;

absl::Status CheckClientPython(const v1::ClientPython& python, bool allows_client_python) {
  if (!allows_client_python) {
    return absl::PermissionDeniedError(
        "only a client on the daemon's unix socket, with the daemon's own user id, may have jobs "
        "run in its own Python; name one of the daemon's runtimes instead (see --runtime)");
  }
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the Python's path and flags", python.ByteSizeLong(), kMaxPythonBytes));
  const auto has_zero = [](std::string_view it) { return it.find('\0') != std::string::npos; };
  return wire::CheckArgument(python.executable().starts_with('/') &&
                                 !has_zero(python.executable()) &&
                                 std::ranges::none_of(python.flags(), has_zero),
                             "the runtime 'client' needs the absolute path of a Python");
}

absl::Status CheckRuntime(v1::JobOptions& options, const v1::GetServerInfoResponse& server,
                          bool allows_client_python) {
  if (options.runtime() == wire::kThreadsRuntime) options.clear_runtime();
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the runtime's reason", options.runtime_reason().size(), kMaxReasonBytes));
  const std::string& runtime = options.runtime();
  if (runtime == wire::kClientRuntime) {
    return CheckClientPython(options.python(), allows_client_python && !server.registered_only());
  }
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(!options.has_python(), "only the runtime 'client' takes a Python"));
  if (runtime.empty()) return absl::OkStatus();
  std::string known;
  for (const v1::Environment& environment : server.environments()) {
    if (environment.runtime() == wire::kRegisteredRuntime) continue;
    if (environment.runtime() == runtime) return absl::OkStatus();
    absl::StrAppend(&known, known.empty() ? "" : ", ", environment.runtime());
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the daemon has no runtime '", absl::Utf8SafeCHexEscape(runtime), "'; it has ",
                   known.empty() ? "none" : known, " (see --runtime)"));
}

absl::Status CheckShare(const v1::JobSpec& spec, bool by_name) {
  const v1::Source& source = wire::SourceOf(spec);
  const v1::Share& share = spec.share();
  // What passes between hosts holds pickles.
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(
      !by_name || !(spec.has_share() || source.has_batches() || source.has_pieces()),
      "a registered function's job cannot be a share of another"));
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(
      spec.has_map_reduce() || (share.partitions() == 0 && !source.has_pieces()),
      "only a MapReduce has partitions"));
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(!spec.has_call() || !spec.has_share(), "a call has no shares"));
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(source.batches().kind() != v1::JOB_KIND_CALL,
                          "a call has one value, so it cannot be a source of items"));
  return wire::CheckArgument(share.first_item() < uint64_t{1} << 62 &&
                                 share.number() < kMaxShares &&
                                 share.partitions() <= kMaxPartitions,
                             "the share's first item, number or partitions are out of range");
}

absl::Status CheckLane(const v1::JobSpec& spec) {
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the lane's name", spec.lane().socket().size(), kMaxLaneName));
  return wire::CheckArgument(!spec.options().isolated(),
                             "a lane is for the engines that jobs share");
}

absl::Status CheckSeries(const v1::SubmitJobsRequest::Submission& submission, bool by_name) {
  const v1::Call& call = submission.spec().call();
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(
      submission.spec().has_call() && !by_name && !submission.rerun() &&
          !submission.request_id().starts_with(kChildRequestPrefix) && !call.arguments().has_data(),
      "a series is of pickled calls, whose spec has no arguments' data, and which are not rerun"));
  for (const std::string& arguments : submission.series()) {
    ABSL_RETURN_IF_ERROR(
        wire::CheckLimit("a call of a series", arguments.size(), wire::kMaxSeriesBytes));
  }
  return absl::OkStatus();
}

// Adds up what one job brings with it.
class Inputs {
 public:
  Inputs(const v1::GetServerInfoResponse& server, const store::Blobs& blobs, bool by_name)
      : server_(server), blobs_(blobs), by_name_(by_name) {}

  absl::Status Add(const v1::Payload& payload) {
    if (by_name_) {
      ABSL_RETURN_IF_ERROR(Add(payload.data()));
      return CheckJson(payload, blobs_);
    }
    ABSL_RETURN_IF_ERROR(
        wire::CheckArgument(payload.codec() == v1::CODEC_PICKLE && payload.has_data(),
                            "a function, its arguments or its items are not a pickle payload"));
    if (!payload.bundle().empty()) {
      ABSL_RETURN_IF_ERROR(AddBundle(payload.bundle()));
    }
    ABSL_RETURN_IF_ERROR(Add(payload.data()));
    for (const std::string& shared : payload.shared_blob_ids()) {
      ABSL_RETURN_IF_ERROR(blobs_.Stat(shared).status());
      blob_ids_.insert(shared);
    }
    for (const v1::Data& buffer : payload.buffers()) ABSL_RETURN_IF_ERROR(Add(buffer));
    return absl::OkStatus();
  }

  absl::Status Add(const v1::File& file) {
    if (file.blob_id().empty()) {
      if (server_.registered_only()) {
        return absl::PermissionDeniedError(
            "the daemon has --registered-only, so it reads no file of its own host; upload it");
      }
      return wire::CheckArgument(
          file.path().starts_with('/') && file.path().find('\0') == std::string::npos,
          "a file's path must be absolute");
    }
    v1::Data data;
    data.mutable_blob()->set_blob_id(file.blob_id());
    data.mutable_blob()->set_size(file.size());
    return Add(data);
  }

  absl::Status Add(const v1::Data& data) {
    const size_t embedded = data.embedded().size() + data.text().size();
    ABSL_RETURN_IF_ERROR(
        wire::CheckLimit("an embedded payload", embedded, wire::kMaxEmbeddedBytes));
    if (data.has_blob()) {
      ABSL_RETURN_IF_ERROR(CheckRange(data.blob(), blobs_));
      blob_ids_.insert(data.blob().blob_id());
    }
    bytes_ += embedded + data.blob().size();
    return wire::CheckLimit("the job's input", bytes_, server_.max_input_bytes());
  }

  std::vector<std::string> blob_ids() const { return {blob_ids_.begin(), blob_ids_.end()}; }
  const std::string& bundle() const { return bundle_; }

 private:
  absl::Status AddBundle(const std::string& id) {
    if (!bundle_.empty())
      return wire::CheckArgument(id == bundle_, "the job's payloads name different bundles");
    ABSL_ASSIGN_OR_RETURN(const store::Blobs::Info blob, blobs_.Stat(id));
    bundle_ = id;
    blob_ids_.insert(id);
    return wire::CheckLimit("the bundle", blob.size, server_.max_bundle_bytes());
  }

  const v1::GetServerInfoResponse& server_;
  const store::Blobs& blobs_;
  const bool by_name_;
  uint64_t bytes_ = 0;
  std::set<std::string> blob_ids_;
  std::string bundle_;
};

absl::Status CheckSource(const v1::Source& source, Inputs& inputs, store::NewJob& job) {
  if (const v1::Range& range = source.range(); source.has_range()) {
    job.total = range.count();
    const absl::int128 last =
        range.start() + (absl::int128(range.step()) * (absl::int128(range.count()) - 1));
    return wire::CheckArgument(range.count() <= uint64_t{1} << 62 &&
                                   (range.count() == 0 || (last >= INT64_MIN && last <= INT64_MAX)),
                               "the range does not fit in 64 bits");
  }
  if (source.has_job_id()) {
    job.source_id = source.job_id();
    return wire::CheckArgument(!job.source_id.empty(), "the source job has no id");
  }
  if (source.has_batches() || source.has_pieces()) {
    for (const v1::Data& block : source.pieces().blocks()) ABSL_RETURN_IF_ERROR(inputs.Add(block));
    for (const v1::ResultBatch& batch : source.batches().batches()) {
      ABSL_RETURN_IF_ERROR(
          wire::CheckArgument(batch.payload().buffers().empty(), "a batch has buffers"));
      ABSL_RETURN_IF_ERROR(inputs.Add(batch.payload().data()));
    }
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(source.has_items() || source.has_files(), "the job has no source"));
  for (const v1::File& file : source.files().files()) ABSL_RETURN_IF_ERROR(inputs.Add(file));
  if (source.has_files()) {
    return wire::CheckArgument(v1::Format_IsValid(source.files().format()),
                               "the files' format is unknown");
  }
  uint64_t total = 0;
  for (const v1::Items::Block& block : source.items().blocks()) {
    ABSL_RETURN_IF_ERROR(wire::CheckArgument(block.count() > 0, "a block of items is empty"));
    total += block.count();
  }
  job.total = total;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> CheckQueue(std::string_view name) {
  ABSL_RETURN_IF_ERROR(wire::CheckLimit(
      "the queue's name", absl::StripSuffix(name, scheduler::kDeadLetterSuffix).size(),
      wire::kMaxNameBytes));
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(std::ranges::none_of(name, absl::ascii_iscntrl),
                                           "the queue's name has a control character"));
  return std::string(name.empty() ? scheduler::kDefaultQueue : name);
}

absl::Status CheckRange(const v1::BlobRange& range, const store::Blobs& blobs) {
  ABSL_ASSIGN_OR_RETURN(const store::Blobs::Info blob, blobs.Stat(range.blob_id()));
  return wire::CheckArgument(
      range.offset() <= blob.size && range.size() <= blob.size - range.offset(),
      "a range reaches past the end of its blob");
}

absl::StatusOr<store::NewJob> CheckSubmission(const v1::SubmitJobsRequest::Submission& submission,
                                              const v1::GetServerInfoResponse& server,
                                              const store::Blobs& blobs,
                                              bool allows_client_python) {
  v1::JobSpec spec = submission.spec();
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(spec.work_case() != v1::JobSpec::WORK_NOT_SET,
                                           "the job is neither a call, a map nor a MapReduce"));
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the request id", submission.request_id().size(), wire::kMaxNameBytes));
  ABSL_RETURN_IF_ERROR(coordinator::CheckOptions(spec));
  ABSL_RETURN_IF_ERROR(CheckRuntime(*spec.mutable_options(), server, allows_client_python));
  ABSL_ASSIGN_OR_RETURN(std::string queue, CheckQueue(spec.options().queue()));

  store::NewJob job;
  job.request_id = submission.request_id();
  job.rerun = submission.rerun();
  ABSL_ASSIGN_OR_RETURN(const bool by_name, ResolveNames(spec, server));
  ABSL_RETURN_IF_ERROR(CheckShare(spec, by_name));
  if (!submission.series().empty()) {
    ABSL_RETURN_IF_ERROR(CheckSeries(submission, by_name));
    job.series.assign(submission.series().begin(), submission.series().end());
    // The largest stands for all in the checks.
    spec.mutable_call()->mutable_arguments()->mutable_data()->set_embedded(
        *std::ranges::max_element(job.series, {}, &std::string::size));
  }
  Inputs inputs(server, blobs, by_name);
  for (const v1::Payload* payload : wire::PayloadsOf(spec)) {
    ABSL_RETURN_IF_ERROR(inputs.Add(*payload));
  }
  if (!job.series.empty()) spec.mutable_call()->mutable_arguments()->clear_data();
  if (spec.has_call()) {
    job.kind = v1::JOB_KIND_CALL;
    job.total = 1;
  } else if (spec.has_lane()) {
    job.kind = v1::JOB_KIND_LANE;
    job.total = 0;
    job.lane_member = spec.lane().member();
    ABSL_RETURN_IF_ERROR(CheckLane(spec));
  } else {
    job.kind = spec.has_map() ? v1::JOB_KIND_MAP : v1::JOB_KIND_MAP_REDUCE;
    ABSL_RETURN_IF_ERROR(CheckSource(wire::SourceOf(spec), inputs, job));
  }
  job.blobs = inputs.blob_ids();
  job.bundle = inputs.bundle();
  if (job.request_id.starts_with(kChildRequestPrefix) && !spec.options().parent_id().empty()) {
    job.digest = store::Sha256::Of(spec.options().parent_id());
  } else if (!job.request_id.empty()) {
    const std::string& fingerprint = submission.fingerprint();
    job.digest = store::Sha256::Of(!fingerprint.empty() ? fingerprint
                                   : job.series.empty() ? spec.SerializeAsString()
                                                        : submission.SerializeAsString());
  }

  job.options.Swap(spec.mutable_options());
  spec.clear_options();
  job.work = spec.SerializeAsString();
  job.spec = std::move(spec);
  job.meta.swap(*job.options.mutable_meta_json());
  job.options.set_queue(std::move(queue));
  return job;
}

}  // namespace treadle::api
