// The calls that upload and download blobs.
#include <algorithm>

#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"
#include "server/api/validation.h"
#include "server/posix/shortage.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

class UploadCall final : public Handler<v1::UploadBlobRequest, v1::UploadBlobResponse> {
 public:
  using Handler::Handler;

 private:
  absl::Status OnRequest(v1::UploadBlobRequest request) override {
    expects_request_ = !request.last();
    store::Blobs& blobs = backend().store.blobs();
    if (upload_ == nullptr && !request.stored_blob_id().empty()) {
      blob_id_ = request.stored_blob_id();
      return blobs.Reuse(blob_id_);
    }
    if (upload_ == nullptr) {
      if (!posix::MayOpen(posix::Use::kJobOrTransfer)) return posix::NoDescriptorError();
      ABSL_ASSIGN_OR_RETURN(upload_, blobs.StartUpload());
    }
    const uint64_t size = upload_->size() + request.data().size();
    ABSL_RETURN_IF_ERROR(wire::CheckLimit("the upload", size, backend().info.max_input_bytes()));
    ABSL_RETURN_IF_ERROR(backend().coordinator.AwaitRoom(request.data().size()));
    ABSL_RETURN_IF_ERROR(upload_->Append(request.data()));
    if (request.last()) {
      ABSL_ASSIGN_OR_RETURN(blob_id_, upload_->Commit());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Flow> OnPoll(v1::UploadBlobResponse& response) override {
    if (expects_request_) {
      if (!requests_closed_) return Flow();
      return absl::InvalidArgumentError("the upload ended before its last part");
    }
    response.set_blob_id(blob_id_);
    return Flow{.send = true, .then = Then::kEnd};
  }

  std::unique_ptr<store::Blobs::Upload> upload_;
  std::string blob_id_;
};

class DownloadCall final
    : public SingleRequestHandler<v1::DownloadBlobRequest, v1::DownloadBlobResponse> {
 public:
  using SingleRequestHandler::SingleRequestHandler;

 private:
  absl::Status Begin() override {
    left_ = request_.range();
    if (request_.whole()) {
      ABSL_ASSIGN_OR_RETURN(const store::Blobs::Info blob, blobs_.Stat(left_.blob_id()));
      left_.set_offset(0);
      left_.set_size(blob.size);
    }
    return CheckRange(left_, blobs_);
  }

  absl::StatusOr<Flow> Next(v1::DownloadBlobResponse& response) override {
    std::string& data = *response.mutable_data();
    data.resize(std::min(left_.size(), kResponseTarget));
    ABSL_RETURN_IF_ERROR(ReadPiece(data));
    left_.set_offset(left_.offset() + data.size());
    left_.set_size(left_.size() - data.size());
    return Flow{.send = true, .then = left_.size() > 0 ? Then::kPollAgain : Then::kEnd};
  }

  // The file stays open, in case the blob is removed meanwhile, unless descriptors are short.
  absl::Status ReadPiece(std::string& data) {
    if (!file_.valid() && posix::MayOpen(posix::Use::kClient)) {
      ABSL_ASSIGN_OR_RETURN(file_, blobs_.Open(left_.blob_id()));
    }
    if (file_.valid()) return posix::ReadAt(file_.get(), left_.offset(), data);
    return posix::DespiteShortage([&] {
      const absl::StatusOr<posix::Fd> file = blobs_.Open(left_.blob_id());
      return file.ok() ? posix::ReadAt(file->get(), left_.offset(), data) : file.status();
    });
  }

  store::Blobs& blobs_ = backend().store.blobs();
  v1::BlobRange left_;  // What has not been sent yet.
  posix::Fd file_;
};

}  // namespace

std::unique_ptr<Call> UploadBlob(CallContext context) {
  return std::make_unique<UploadCall>(std::move(context));
}

std::unique_ptr<Call> DownloadBlob(CallContext context) {
  return std::make_unique<DownloadCall>(std::move(context));
}

void EmbedBlob(const store::Blobs& blobs, v1::ResultBatch& batch) {
  if (!batch.payload().data().has_blob()) return;
  v1::Data& data = *batch.mutable_payload()->mutable_data();
  if (data.blob().size() > kResponseTarget) return;
  const absl::StatusOr<posix::Fd> file = blobs.Open(data.blob().blob_id());
  std::string bytes(data.blob().size(), '\0');
  if (file.ok() && posix::ReadAt(file->get(), data.blob().offset(), bytes).ok()) {
    data.set_embedded(std::move(bytes));
  }
}

}  // namespace treadle::api
