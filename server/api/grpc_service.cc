#include "server/api/grpc_service.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <deque>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/api/methods.h"
#include "server/concurrent/mutex.h"
#include "server/wire/errors.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

using google::protobuf::Message;
using grpc::ByteBuffer;
using Serialization = grpc::SerializationTraits<Message>;
// gRPC reads the only request before such a call starts. A unary call looks the same on the wire.
using OneRequest = grpc::ServerWriteReactor<ByteBuffer>;
using ManyRequests = grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>;

// See PassiveServer in server.cc.
Role RoleOf(const grpc::CallbackServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer == nullptr) return Role::kClient;
  const auto types = peer->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  return types.size() == 1 && types.front() == "local" ? Role::kOwner : Role::kClient;
}

// Drives one Call. Its events come from any thread, and only the thread that has set `busy_` acts
// on them. It owns itself until gRPC is done with it.
template <typename Base>
class Reactor final : public Base, public std::enable_shared_from_this<Reactor<Base>> {
 public:
  // `request` is null unless it is the only one.
  static Base* Start(Backend& backend, std::string_view method,
                     grpc::CallbackServerContext& context, const ByteBuffer* request) {
    const auto reactor = std::make_shared<Reactor>(backend, context);
    reactor->self_ = reactor;
    reactor->Begin(method, request);
    return reactor.get();
  }

  Reactor(Backend& backend, grpc::CallbackServerContext& context)
      : backend_(backend), context_(context) {}

  // NOLINTNEXTLINE(modernize-use-override): only one of the two bases has it.
  void OnReadDone(bool ok) {
    Notify([ok](Events& it) { (ok ? it.has_request : it.requests_closed) = true; });
  }
  void OnWriteDone(bool ok) override {
    Notify([ok](Events& it) {
      it.is_writing = false;
      it.cancelled |= !ok;
    });
  }
  void OnCancel() override {
    Notify([](Events& it) { it.cancelled = true; });
  }
  void OnDone() override {
    call_.reset();
    self_.reset();
  }

 private:
  struct Events {
    // Requests are taken during a write, or two callers that send to each other could both be
    // stuck.
    bool any() const {
      return has_request || requests_closed || (!is_writing && (woken || cancelled));
    }

    bool has_request = false;
    bool requests_closed = false;
    bool woken = false;
    bool cancelled = false;
    bool is_writing = false;
  };

  void Begin(std::string_view method, const ByteBuffer* request) {
    const auto wake = [weak = this->weak_from_this()] {
      if (const auto self = weak.lock()) self->Notify([](Events& it) { it.woken = true; });
    };
    auto call = StartCall(method, {.backend = backend_, .role = RoleOf(context_), .wake = wake});
    if (!call.ok()) return Fail(call.status());
    call_ = *std::move(call);
    if (request != nullptr) request_ = *request;
    Change([&](Events& it) { it.has_request = request != nullptr; });
    ReadNext();
    AdvanceSomewhere();
  }

  // Returns the events as they were before.
  Events Change(absl::FunctionRef<void(Events&)> change) {
    const concurrent::MutexLock lock(mutex_);
    const Events before = events_;
    change(events_);
    return before;
  }

  void Notify(absl::FunctionRef<void(Events&)> change) {
    if (const concurrent::MutexLock lock(mutex_); true) {
      change(events_);
      if (!events_.any() || std::exchange(busy_, true)) return;
    }
    AdvanceSomewhere();
  }

  void AdvanceSomewhere() { call_->is_nonblocking() ? Advance() : AdvanceInBackground(); }
  void AdvanceInBackground() {
    backend_.threads.Post([self = this->shared_from_this()] { self->Advance(); });
  }

  // Takes at most one request, and sends at most one response.
  void Advance() {
    const Events input = Change([](Events& it) { it.has_request = it.requests_closed = false; });
    if (input.has_request) {
      status_ = call_->Receive([this](Message& request) {
        return wire::CheckArgument(Serialization::Deserialize(&request_, &request).ok(),
                                   "the request is malformed");
      });
      is_reading_ = false;
    }
    if (input.requests_closed) call_->CloseRequests();
    // The poll that is due now must wait for a write that is under way.
    const Events output = Change([](Events& it) { it.woken = it.is_writing; });
    if (output.cancelled) status_.Update(absl::CancelledError());
    if (!output.is_writing && !Respond()) return;
    ReadNext();
    if (const concurrent::MutexLock lock(mutex_); true) {
      busy_ = events_.any();
      if (!busy_) return;
    }
    AdvanceInBackground();
  }

  // Returns false if it has finished the call.
  bool Respond() {
    const auto encode = [this](Message& response) {
      response_.Clear();
      bool own = false;
      CHECK(Serialization::Serialize(response, &response_, &own).ok());
    };
    const absl::StatusOr<Flow> flow = status_.ok() ? call_->Poll(encode) : status_;
    if (!flow.ok()) {
      Fail(flow.status());
      return false;
    }
    if (flow->then == Flow::Then::kEnd) {
      flow->send ? this->StartWriteAndFinish(&response_, {}, grpc::Status::OK)
                 : this->Finish(grpc::Status::OK);
      return false;
    }
    Change([&](Events& it) {
      it.is_writing = flow->send;
      it.woken |= flow->then == Flow::Then::kPollAgain;
    });
    if (flow->send) this->StartWrite(&response_);
    return true;
  }

  void ReadNext() {
    if constexpr (std::is_same_v<Base, ManyRequests>) {
      if (status_.ok() && call_->expects_request() && !std::exchange(is_reading_, true)) {
        this->StartRead(&request_);
      }
    }
  }

  void Fail(const absl::Status& error) { this->Finish(ToGrpc(error, context_)); }

  Backend& backend_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<Reactor> self_;

  // Of the thread that has set `busy_`.
  std::unique_ptr<Call> call_;
  absl::Status status_;
  bool is_reading_ = false;  // Stays set after the last request.
  ByteBuffer request_;
  ByteBuffer response_;

  concurrent::Mutex mutex_;
  bool busy_ ABSL_GUARDED_BY(mutex_) = true;  // Stays set once the call is finished.
  Events events_ ABSL_GUARDED_BY(mutex_);
};

// It does what protoc's generated service does, but from the descriptor and on serialized messages.
// gRPC's generic service would be simpler, but reflection does not list that.
class GrpcService final : public grpc::Service {
 public:
  explicit GrpcService(Backend& backend) {
    using grpc::internal::RpcMethod;
    const google::protobuf::ServiceDescriptor& service = JobServiceDescriptor();
    for (int i = 0; i < service.method_count(); ++i) {
      const std::string_view name = service.method(i)->name();
      const bool many = service.method(i)->client_streaming();
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.emplace_back(absl::StrCat("/", service.full_name(), "/", name)).c_str(),
          many ? RpcMethod::BIDI_STREAMING : RpcMethod::SERVER_STREAMING, nullptr));
      if (many) {
        MarkMethodRawCallback(i, new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
                                     [&backend, name](auto* context) {
                                       return Reactor<ManyRequests>::Start(backend, name, *context,
                                                                           nullptr);
                                     }));
      } else {
        MarkMethodRawCallback(
            i, new grpc::internal::CallbackServerStreamingHandler<ByteBuffer, ByteBuffer>(
                   [&backend, name](auto* context, auto* request) {
                     return Reactor<OneRequest>::Start(backend, name, *context, request);
                   }));
      }
    }
  }

 private:
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGrpcService(Backend& backend) {
  return std::make_unique<GrpcService>(backend);
}

grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& call) {
  if (const std::string detail = wire::DetailOf(status).SerializeAsString(); !detail.empty()) {
    call.AddTrailingMetadata("treadle-error-bin", detail);
  }
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxErrorBytes))};
}

}  // namespace treadle::api
