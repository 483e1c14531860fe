// Another job's result, a batch to a block. The daemon says where the batches are.

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/engine/core/payloads.h"
#include "server/engine/sources/source.h"
#include "server/posix/socket.h"
#include "server/wire/frames.h"
#include "treadle/v1/local.pb.h"

namespace treadle::engine {
namespace {

// The job's status, and all its batches.
absl::StatusOr<v1::ReadResultResponse> AskDaemon(const std::string& socket_name,
                                                 const std::string& job_id) {
  const py::gil_scoped_release detached;
  ABSL_ASSIGN_OR_RETURN(const posix::Fd daemon, posix::Connect(posix::AbstractName(socket_name)));
  v1::ReadResultRequest request;
  request.set_job_id(job_id);
  request.set_stored_only(true);
  request.set_leave_blobs(true);
  v1::LocalCall call;
  ABSL_RETURN_IF_ERROR(wire::WriteFrame(daemon.get(), call));  // The greeting.
  call.set_method("ReadResult");
  call.set_request(request.SerializeAsString());
  ABSL_RETURN_IF_ERROR(wire::WriteFrame(daemon.get(), call));

  v1::ReadResultResponse all;
  wire::FrameDecoder frames;
  v1::LocalReply reply;
  while (!reply.end()) {
    ABSL_ASSIGN_OR_RETURN(const bool whole, frames.Next(reply));
    if (whole ? !all.MergeFromString(reply.response()) : !frames.Receive(daemon.get(), 0)) {
      return absl::UnavailableError("the daemon broke off its answer");
    }
  }
  if (reply.code() != 0) return absl::UnknownError("cannot read the source: " + reply.error());
  return all;
}

class ResultSource final : public Source {
 public:
  ResultSource(Job& job, v1::ReadResultResponse result) : job_(job), result_(std::move(result)) {
    for (const v1::ResultBatch& batch : result_.batches()) {
      if (batch.content_case() == v1::ResultBatch::CONTENT_NOT_SET) continue;
      const uint64_t count = has_pairs() ? batch.pairs() : batch.span();
      AddBlock(count != 0 ? count : py::len(Decode(batch)));
      batches_.push_back(&batch);
    }
  }

 private:
  bool has_pairs() const { return result_.job().kind() == v1::JOB_KIND_MAP_REDUCE; }

  py::object Decode(const v1::ResultBatch& batch) const {
    const std::string what = "the result of job " + result_.job().id();
    if (batch.has_failure()) {
      const std::string message = absl::StrCat("item ", batch.position(), " of ", what,
                                               " is an error: ", batch.failure().type_name(), ": ",
                                               batch.failure().message());
      return py::list(
          py::make_tuple(kSources.Call("Unreadable", py::handle(PyExc_ValueError)(message))));
    }
    return CallRunner("load_result", Fetch(job_, batch.payload(), what),
                      batch.payload().codec() == v1::CODEC_JSON, has_pairs());
  }

  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t /*first*/) override {
    return Block::Of(Decode(*batches_[number]));
  }

  Job& job_;
  const v1::ReadResultResponse result_;
  std::vector<const v1::ResultBatch*> batches_;
};

}  // namespace

std::shared_ptr<Source> OpenResult(Job& job, const std::string& job_id) {
  absl::StatusOr<v1::ReadResultResponse> result =
      AskDaemon(job.engine().config.local_socket(), job_id);
  RaiseIfError(result.status());
  if (const v1::Job& source = result->job(); source.state() != v1::JOB_STATE_SUCCEEDED) {
    const v1::Failure& failure = source.failure();
    Raise(kTreadle.Call(
        "TreadleError",
        absl::StrCat("its source, job ", job_id, ", has not succeeded: ", failure.type_name(),
                     failure.type_name().empty() ? "" : ": ",
                     source.has_failure() ? failure.message() : "it is being retried")));
  }
  return std::make_shared<ResultSource>(job, *std::move(result));
}

std::shared_ptr<Source> OpenBatches(Job& job, const v1::Batches& batches) {
  v1::ReadResultResponse result;
  result.mutable_job()->set_id(batches.job_id());
  result.mutable_job()->set_kind(batches.kind());
  *result.mutable_batches() = batches.batches();
  return std::make_shared<ResultSource>(job, std::move(result));
}

}  // namespace treadle::engine
