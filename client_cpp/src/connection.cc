#include "src/connection.h"

#include <algorithm>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace treadle::detail {
namespace {

constexpr size_t kUploadPiece = size_t{1} << 20;
constexpr absl::Duration kRetryPause = absl::Milliseconds(50);

void Pause(absl::Time deadline) { absl::SleepFor(std::min(kRetryPause, deadline - absl::Now())); }

absl::Status ReceiveOnly(Rpc& rpc, Message& response, absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(const bool answered, Receive(rpc, response, deadline));
  if (!answered) return absl::DataLossError("the daemon sent no response");
  return rpc.Receive(deadline).status();
}

}  // namespace

absl::StatusOr<bool> Receive(Rpc& rpc, Message& response, absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<std::string> bytes, rpc.Receive(deadline));
  if (bytes && !response.ParseFromString(*bytes)) {
    return absl::DataLossError("the daemon sent a malformed response");
  }
  return bytes.has_value();
}

absl::Status Connection::Call(std::string_view method, const Message& request, Message& response,
                              absl::Time deadline) const {
  const auto send = [&](Rpc& rpc) { rpc.Send(request.SerializeAsString(), /*last=*/true); };
  return Repeat(method, send, response, deadline);
}

absl::StatusOr<v1::GetServerInfoResponse> Connection::ServerInfo(absl::Time deadline) const {
  v1::GetServerInfoResponse response;
  ABSL_RETURN_IF_ERROR(Call("GetServerInfo", v1::GetServerInfoRequest(), response, deadline));
  return response;
}

absl::StatusOr<std::string> Connection::Upload(std::string_view bytes, absl::Time deadline) const {
  const auto send = [&](Rpc& rpc) {
    v1::UploadBlobRequest request;
    for (size_t offset = 0; !request.last(); offset += kUploadPiece) {
      request.set_data(bytes.substr(offset, kUploadPiece));
      request.set_last(offset + kUploadPiece >= bytes.size());
      rpc.Send(request.SerializeAsString(), request.last());
    }
  };
  v1::UploadBlobResponse response;
  ABSL_RETURN_IF_ERROR(Repeat("UploadBlob", send, response, deadline));
  return response.blob_id();
}

absl::Status Connection::Download(const v1::BlobRange& range, std::string& bytes,
                                  absl::Time deadline) const {
  v1::DownloadBlobRequest request;
  v1::BlobRange& rest = *request.mutable_range() = range;
  Feed feed(*this, "DownloadBlob", request);
  while (bytes.size() < range.size()) {
    rest.set_offset(range.offset() + bytes.size());
    rest.set_size(range.size() - bytes.size());
    v1::DownloadBlobResponse response;
    ABSL_ASSIGN_OR_RETURN(const bool more, feed.Next(response, deadline));
    if (!more) return absl::DataLossError("the daemon sent only part of a blob");
    bytes += response.data();
  }
  return absl::OkStatus();
}

absl::Status Connection::AwaitDaemon(absl::Time until, bool is_outage) const {
  std::string cause = "it has not replied";
  do {
    const std::unique_ptr<Rpc> rpc = Start("GetServerInfo");
    rpc->Send(v1::GetServerInfoRequest().SerializeAsString(), /*last=*/true);
    v1::GetServerInfoResponse response;
    absl::Status status = ReceiveOnly(*rpc, response, until);
    if (absl::IsDeadlineExceeded(status)) break;
    const bool is_away = absl::IsUnavailable(status) || (is_outage && IsRefusal(status));
    if (!is_away) return status;
    cause = status.message();
    Pause(until);
  } while (absl::Now() < until);
  return absl::UnavailableError(absl::StrCat("no daemon answers at ", address_, " (", cause, ")"));
}

absl::Status Connection::RideOut(const absl::Status& error, absl::Time deadline) const {
  if (!absl::IsUnavailable(error)) return error;
  const absl::Time limit = absl::Now() + outage_limit_ - SilenceBefore(error);
  const absl::Time until = std::min(limit, deadline);
  Pause(until);  // A daemon that is stopping still answers for a moment.
  const absl::Status status = AwaitDaemon(until, /*is_outage=*/true);
  return absl::IsUnavailable(status) && deadline < limit
             ? absl::DeadlineExceededError(status.message())
             : status;
}

absl::Status Connection::Repeat(std::string_view method, absl::FunctionRef<void(Rpc&)> send,
                                Message& response, absl::Time deadline) const {
  // Tries that fail in quick succession are one outage, even if the daemon answers other calls.
  const absl::Duration limit = std::max(outage_limit_, absl::Seconds(1));
  absl::Time give_up = absl::InfiniteFuture();
  while (true) {
    const absl::Time began = absl::Now();
    const std::unique_ptr<Rpc> rpc = Start(method);
    send(*rpc);
    absl::Status status = ReceiveOnly(*rpc, response, deadline);
    if (status.ok()) return absl::OkStatus();
    // After a try that was cut off, a refusal does not show that the call had no effect.
    if (give_up != absl::InfiniteFuture() && IsRefusal(status))
      status = absl::UnavailableError(status.message());
    const absl::Time failed = absl::Now() - SilenceBefore(status);
    if (give_up == absl::InfiniteFuture() || failed - began >= limit) {
      give_up = failed + limit;
    } else if (absl::Now() >= give_up) {
      return status;
    }
    ABSL_RETURN_IF_ERROR(RideOut(status, deadline));
  }
}

absl::StatusOr<bool> Feed::Next(Message& response, absl::Time deadline) {
  while (true) {
    if (!rpc_) {
      rpc_ = connection_.Start(method_);
      rpc_->Send(request_.SerializeAsString(), /*last=*/true);
    }
    absl::StatusOr<bool> more = Receive(*rpc_, response, deadline);
    if (more.ok() || absl::IsDeadlineExceeded(more.status())) return more;
    rpc_.reset();
    ABSL_RETURN_IF_ERROR(connection_.RideOut(more.status(), deadline));
  }
}

}  // namespace treadle::detail
