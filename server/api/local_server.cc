#include "server/api/local_server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/api/feeds.h"
#include "server/posix/random.h"
#include "server/wire/frames.h"
#include "treadle/v1/local.pb.h"

namespace treadle::api {
namespace {

class Conversation {
 public:
  Conversation(int socket, Backend& backend) : socket_(socket), backend_(backend) {}

  void Run() {
    const absl::Status status = Dispatch();
    last_.set_end(true);
    last_.set_code(status.raw_code());
    last_.set_error(status.message());
    wire::WriteFrame(socket_, last_).IgnoreError();
    shutdown(socket_, SHUT_RDWR);
  }

 private:
#define TREADLE_METHOD(Kind, Name) \
  {#Name, &Conversation::Kind<v1::Name##Request, v1::Name##Response>}

  absl::Status Dispatch() {
    static const std::map<std::string, absl::Status (Conversation::*)()> kMethods{
        TREADLE_METHOD(Unary, GetServerInfo),  TREADLE_METHOD(Unary, SubmitJobs),
        TREADLE_METHOD(Unary, GetJob),         TREADLE_METHOD(Unary, ListJobs),
        TREADLE_METHOD(Unary, CancelJob),      TREADLE_METHOD(Unary, RetryJob),
        TREADLE_METHOD(Unary, AckJob),         TREADLE_METHOD(Unary, NackJob),
        TREADLE_METHOD(Unary, SetQueuePaused), TREADLE_METHOD(Unary, GetActivity),
        TREADLE_METHOD(Unary, ExplainJob),     TREADLE_METHOD(Unary, GetLoad),
        TREADLE_METHOD(Stream, WatchJobs),     TREADLE_METHOD(Stream, ReadResult),
        TREADLE_METHOD(Stream, ReadErrors),    TREADLE_METHOD(Stream, ReadLog),
        TREADLE_METHOD(Stream, DownloadBlob),  TREADLE_METHOD(Unary, FindFiles),
        {"UploadBlob", &Conversation::Upload}};
    v1::LocalCall call;
    ABSL_RETURN_IF_ERROR(Receive(call));
    const auto method = kMethods.find(call.method());
    if (method != kMethods.end()) return (this->*method->second)();
    return absl::UnimplementedError(absl::StrCat("a job cannot use ", call.method()));
  }

  absl::Status Receive(google::protobuf::MessageLite& message) {
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool whole, frames_.Next(message));
      if (whole) return absl::OkStatus();
      if (!frames_.Receive(socket_, 0)) return absl::CancelledError("the caller has gone");
    }
  }

  template <typename Request, typename Response>
  absl::Status Unary() {
    Request request;
    Response response;
    ABSL_RETURN_IF_ERROR(Receive(request));
    ABSL_RETURN_IF_ERROR(backend_.ServeNow(request, response));
    last_.set_response(response.SerializeAsString());
    return absl::OkStatus();
  }

  template <typename Request, typename Response>
  absl::Status Stream() {
    Request request;
    ABSL_RETURN_IF_ERROR(Receive(request));
    const posix::Fd woken(eventfd(0, EFD_CLOEXEC));
    if (!woken.valid()) return posix::LastError("eventfd");
    coordinator::Hub& hub = backend_.coordinator().hub();
    const auto feed = MakeFeed(request, {.store = backend_.store(), .hub = hub, .wake = [&] {
                                           eventfd_write(woken.get(), 1);
                                         }});
    while (true) {
      const bool last_look = hub.closed();
      Response response;
      ABSL_ASSIGN_OR_RETURN(const Step step, feed->Next(response));
      v1::LocalReply reply;
      if (step.send)
        (step.then == Step::Then::kEnd ? last_ : reply).set_response(response.SerializeAsString());
      if (step.then == Step::Then::kEnd) return absl::OkStatus();
      if (step.send) {
        ABSL_RETURN_IF_ERROR(wire::WriteFrame(socket_, reply));
      }
      if (step.then != Step::Then::kWait) continue;
      if (last_look) return coordinator::StoppingError();
      ABSL_RETURN_IF_ERROR(Await(woken));
    }
  }

  absl::Status Await(const posix::Fd& woken) const {
    std::array<pollfd, 2> watched{
        {{.fd = socket_, .events = POLLIN}, {.fd = woken.get(), .events = POLLIN}}};
    TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1));
    if (watched[0].revents != 0) return absl::CancelledError("the caller has gone");
    eventfd_t count = 0;
    eventfd_read(woken.get(), &count);
    return absl::OkStatus();
  }

  absl::Status Upload() {
    std::unique_ptr<store::Blobs::Upload> upload;
    v1::UploadBlobResponse response;
    for (v1::UploadBlobRequest request; !request.last();) {
      ABSL_RETURN_IF_ERROR(Receive(request));
      ABSL_RETURN_IF_ERROR(backend_.Upload(request, upload, response));
    }
    last_.set_response(response.SerializeAsString());
    return absl::OkStatus();
  }

  const int socket_;
  Backend& backend_;
  wire::FrameDecoder frames_;
  v1::LocalReply last_;
};

bool IsOurUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace

absl::StatusOr<LocalSocket> LocalSocket::Open() {
  LocalSocket local{.fd = posix::Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)),
                    .name = "treadle-" + posix::RandomHex(16)};
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 +
                      local.name.copy(&address.sun_path[1], local.name.size());
  if (bind(local.fd.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      listen(local.fd.get(), SOMAXCONN) != 0) {
    return posix::LastError("the socket for nested jobs");
  }
  return local;
}

LocalServer::LocalServer(posix::Fd socket, Backend& backend)
    : socket_(std::move(socket)), backend_(backend), acceptor_([this] { Accept(); }) {}

LocalServer::~LocalServer() {
  shutdown(socket_.get(), SHUT_RDWR);
  acceptor_.join();
  for (const Call& call : calls_) shutdown(call.socket.get(), SHUT_RDWR);
}

void LocalServer::Accept() {
  size_t sweep_at = 0;
  while (true) {
    posix::Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket.valid() && errno == EINVAL) return;
    if (!socket.valid() || calls_.size() >= sweep_at) {
      std::erase_if(calls_, [](const Call& it) {
        return it.served.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      sweep_at = calls_.size() + (calls_.size() / 4) + 8;
    }
    if (!socket.valid()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!socket.valid() || !IsOurUser(socket.get())) continue;
    const auto serve = [this, fd = socket.get()] { Conversation(fd, backend_).Run(); };
    try {
      std::future<void> served = std::async(std::launch::async, serve);
      calls_.push_back({.socket = std::move(socket), .served = std::move(served)});
    } catch (const std::system_error& error) {
      v1::LocalReply refusal;
      refusal.set_end(true);
      refusal.set_code(static_cast<int>(absl::StatusCode::kResourceExhausted));
      refusal.set_error(absl::StrCat("the daemon cannot start a thread: ", error.what()));
      wire::WriteFrame(socket.get(), refusal).IgnoreError();
    }
  }
}

}  // namespace treadle::api
