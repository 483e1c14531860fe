#include "server/api/server.h"

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/passive_listener.h>

#include <future>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "grpc/health/v1/health.pb.h"
#include "server/api/grpc_service.h"
#include "server/api/local_server.h"
#include "server/api/methods.h"
#include "server/wire/errors.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

// A TCP port's credentials, with the token check. gRPC runs that before it routes a call or reads a
// message, so it covers every service, also those that are added later. They are made with the core
// API, since the C++ one allows no such check without TLS.
class TcpCredentials final : public grpc::ServerCredentials {
 public:
  // `listeners` must outlive the server.
  explicit TcpCredentials(Listeners& listeners) : ServerCredentials(Create(listeners)) {
    grpc_server_credentials_set_auth_metadata_processor(
        c_creds(), {.process = Check, .state = &listeners.token.value()});
  }

 private:
  static grpc_server_credentials* Create(const Listeners& listeners) {
    if (listeners.tls.certificate.empty()) return grpc_insecure_server_credentials_create();
    grpc_ssl_pem_key_cert_pair pair{listeners.tls.key.c_str(), listeners.tls.certificate.c_str()};
    return grpc_ssl_server_credentials_create(nullptr, &pair, 1, /*force_client_auth=*/0, nullptr);
  }

  static void Check(void* token, grpc_auth_context* /*context*/, const grpc_metadata* metadata,
                    size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    const auto text = [](const grpc_slice& slice) {
      return std::string_view(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
                              GRPC_SLICE_LENGTH(slice));
    };
    const bool allowed = std::any_of(metadata, metadata + count, [&](const grpc_metadata& it) {
      if (text(it.key) == ":path") return text(it.value).starts_with("/grpc.health.v1.Health/");
      return text(it.key) == "authorization" &&
             static_cast<const Token*>(token)->Authorizes(text(it.value));
    });
    done(call, nullptr, 0, nullptr, 0, allowed ? GRPC_STATUS_OK : GRPC_STATUS_UNAUTHENTICATED,
         allowed ? nullptr : "the token is missing or wrong");
  }
};

std::string SocketUri(const Address& address) {
  return absl::StrReplaceAll(address.ToString(), {{"%", "%25"}, {"?", "%3f"}, {"#", "%23"}});
}

class RefusingService final : public grpc::CallbackGenericService {
  class Reactor final : public grpc::ServerGenericBidiReactor {
   public:
    explicit Reactor(const grpc::Status& error) { Finish(error); }
    void OnDone() override { delete this; }
  };

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* call) override {
    return new Reactor(ToGrpc(wire::ConnectionRefusedError(), *call));
  }
};

// A gRPC server for connections that have been accepted elsewhere.
class PassiveServer {
 public:
  PassiveServer() = default;
  PassiveServer(const PassiveServer&) = delete;
  PassiveServer& operator=(const PassiveServer&) = delete;
  ~PassiveServer() {
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  // Null if it fails.
  grpc::Server* Start(grpc::ServerBuilder& builder, Listeners& listeners) {
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), unix_callers_);
    // These add nothing on the wire. They mark the calls, for the service to see.
    builder.experimental().AddPassiveListener(grpc::experimental::LocalServerCredentials(UDS),
                                              owners_);
    if (listeners.token) {
      builder.experimental().AddPassiveListener(std::make_shared<TcpCredentials>(listeners),
                                                tcp_callers_);
    }
    server_ = builder.BuildAndStart();
    return server_.get();
  }

  void Take(posix::Fd socket, Origin origin) {
    const auto& callers = origin == Origin::kTcp     ? tcp_callers_
                          : origin == Origin::kOwner ? owners_
                                                     : unix_callers_;
    if (callers->AcceptConnectedFd(socket.get()).ok()) socket.Release();
  }

 private:
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> unix_callers_;
  std::unique_ptr<grpc::experimental::PassiveListener> owners_;
  std::unique_ptr<grpc::experimental::PassiveListener> tcp_callers_;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(Listeners listeners, Backend& backend)
      : listeners_(std::move(listeners)), service_(MakeGrpcService(backend)) {}

  absl::Status Listen(posix::Fd for_jobs, Backend& backend) {
    if (!StartRefusing() || !StartServing()) return absl::InternalError("cannot start gRPC");
    ABSL_ASSIGN_OR_RETURN(
        local_, LocalServer::Start(std::move(for_jobs), listeners_.addresses, backend,
                                   {.serve = std::bind_front(&PassiveServer::Take, &serving_),
                                    .refuse = std::bind_front(&PassiveServer::Take, &refusing_)}));
    return absl::OkStatus();
  }

  const std::vector<Address>& addresses() const override { return listeners_.addresses; }

 private:
  // It comes first, and so has neither health checks nor reflection.
  bool StartRefusing() {
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&refusals_);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 1000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, 250);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 500);
    return refusing_.Start(builder, listeners_) != nullptr;
  }

  bool StartServing() {
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    builder.SetMaxReceiveMessageSize(wire::kMaxMessageBytes);
    // Finds consumers whose host has vanished, and lets clients do the same for us.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    const grpc::Server* server = serving_.Start(builder, listeners_);
    if (server == nullptr) return false;
    server->GetHealthCheckService()->SetServingStatus(
        std::string(JobServiceDescriptor().full_name()), true);
    return true;
  }

  Listeners listeners_;
  const std::unique_ptr<grpc::Service> service_;
  RefusingService refusals_;
  PassiveServer serving_;
  PassiveServer refusing_;
  std::unique_ptr<LocalServer> local_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Listeners listeners, posix::Fd for_jobs,
                                                      Backend& backend) {
  auto server = std::make_unique<GrpcServer>(std::move(listeners), backend);
  ABSL_RETURN_IF_ERROR(server->Listen(std::move(for_jobs), backend));
  return server;
}

absl::Status CheckHealth(const Address& address) {
  grpc::ClientContext call;
  call.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(5));
  // Unlike gRPC's health service, this goes through the backend's threads and the store.
  v1::ListJobsRequest request;
  request.set_page_size(1);
  v1::ListJobsResponse response;
  grpc::TemplatedGenericStub<v1::ListJobsRequest, v1::ListJobsResponse> stub(
      grpc::CreateChannel(SocketUri(address), grpc::InsecureChannelCredentials()));
  const auto answer = std::make_shared<std::promise<grpc::Status>>();
  stub.UnaryCall(&call, absl::StrCat("/", JobServiceDescriptor().full_name(), "/ListJobs"), {},
                 &request, &response,
                 [answer](grpc::Status status) { answer->set_value(std::move(status)); });
  const grpc::Status status = answer->get_future().get();
  if (status.ok()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("no daemon answers at ", address.ToString(), ": ", status.error_message()));
}

}  // namespace treadle::api
