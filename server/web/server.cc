#include "server/web/server.h"

#include <httplib.h>

#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/web/assets.h"
#include "server/web/connections.h"
#include "server/web/json_api.h"
#include "server/web/metrics.h"
#include "server/web/trace.h"

namespace treadle::web {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kMaxBodyBytes = size_t{64} << 10;
constexpr const char* kText = "text/plain; charset=utf-8";
constexpr const char* kJson = "application/json";

void Refuse(const absl::Status& error, Response& response) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
      response.status = httplib::BadRequest_400;
      break;
    case absl::StatusCode::kUnauthenticated:
      response.status = httplib::Unauthorized_401;
      response.set_header("WWW-Authenticate", "Bearer");
      break;
    case absl::StatusCode::kNotFound:
      response.status = httplib::NotFound_404;
      break;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kResourceExhausted:
      response.status = httplib::ServiceUnavailable_503;
      break;
    default:
      response.status = httplib::InternalServerError_500;
  }
  response.set_content(absl::StrCat(error.message(), "\n"), kText);
}

std::string TypeOf(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

void ServeTrace(api::Backend& backend, const Request& request, Response& response) {
  v1::GetActivityRequest window;
  window.set_job_id(request.get_param_value("job"));
  if (double seconds = 0; request.has_param("seconds")) {
    if (!absl::SimpleAtod(request.get_param_value("seconds"), &seconds)) {
      return Refuse(absl::InvalidArgumentError("seconds must be a number"), response);
    }
    window.set_seconds(seconds);
  }
  const auto trace = std::make_shared<Trace>(backend, window);
  absl::StatusOr<std::string> first = trace->Next();
  if (!first.ok()) return Refuse(first.status(), response);
  response.set_chunked_content_provider(
      kJson, [trace, piece = std::move(first)](size_t /*offset*/, httplib::DataSink& sink) mutable {
        if (!piece.ok() || !sink.write(piece->data(), piece->size())) return false;
        if (trace->done()) {
          sink.done();
        } else {
          piece = trace->Next();
        }
        return true;
      });
}

std::unique_ptr<httplib::Server> MakeServer(const api::Listeners& listeners) {
  if (listeners.tls.certificate.empty()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(
      httplib::SSLServer::PemMemory{.cert_pem = listeners.tls.certificate.data(),
                                    .cert_pem_len = listeners.tls.certificate.size(),
                                    .key_pem = listeners.tls.key.data(),
                                    .key_pem_len = listeners.tls.key.size()});
}

class HttpServer final : public Server {
 public:
  HttpServer(const api::Listeners& listeners, api::Backend& backend)
      : address_(*listeners.http),
        token_(*listeners.token),
        tls_(!listeners.tls.certificate.empty()),
        server_(MakeServer(listeners)) {
    Configure();
    Route(backend);
  }

  ~HttpServer() override { server_->stop(); }

  absl::Status Listen() {
    if (!server_->is_valid()) {
      return absl::InvalidArgumentError("HTTPS cannot use that kind of certificate");
    }
    const std::string host(absl::StripSuffix(absl::StripPrefix(address_.host, "["), "]"));
    const int port = address_.port == 0 ? server_->bind_to_any_port(host) : address_.port;
    if (address_.port == 0 ? port < 0 : !server_->bind_to_port(host, port)) {
      return absl::UnavailableError(absl::StrCat("cannot serve HTTP on ", address_.ToString(),
                                                 ": the address is taken or not allowed"));
    }
    address_.port = port;
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return absl::OkStatus();
  }

  std::string link() const override {
    const bool everywhere = address_.host == "0.0.0.0" || address_.host == "[::]";
    // A browser sends the fragment nowhere, so it stays out of logs and referrers.
    return absl::StrCat(tls_ ? "https://" : "http://", everywhere ? "localhost" : address_.host,
                        ":", address_.port, "/#key=", token_.http_key());
  }

 private:
  void Configure() {
    server_->new_task_queue = [this] { return new ConnectionThreads(address_.port); };
    // The library's own choice would let two daemons share a port.
    server_->set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_->set_tcp_nodelay(true);
    server_->set_payload_max_length(kMaxBodyBytes);
    server_->set_default_headers({
        {"Cache-Control", "no-store"},
        {"Content-Security-Policy",
         "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
         "require-trusted-types-for 'script'"},
        {"Cross-Origin-Opener-Policy", "same-origin"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Referrer-Policy", "no-referrer"},
        {"X-Content-Type-Options", "nosniff"},
    });
  }

  void Route(api::Backend& backend) {
    // It comes before every route, so a new one is closed unless it is opened here.
    server_->set_pre_routing_handler([this](const Request& request, Response& response) {
      if (ServeOpenly(request, response)) return httplib::Server::HandlerResponse::Handled;
      if (token_.AuthorizesHttp(request.get_header_value("Authorization"))) {
        return httplib::Server::HandlerResponse::Unhandled;
      }
      Refuse(absl::UnauthenticatedError(
                 "this needs the header 'Authorization: Bearer TOKEN', with the daemon's token"),
             response);
      return httplib::Server::HandlerResponse::Handled;
    });
    server_->Get("/metrics", [&](const Request&, Response& response) {
      response.set_content(RenderMetrics(backend), "text/plain; version=0.0.4; charset=utf-8");
    });
    server_->Get(R"(/trace\.json)", [&](const Request& request, Response& response) {
      ServeTrace(backend, request, response);
    });
    server_->Post("/api/:method", [&](const Request& request, Response& response) {
      absl::StatusOr<std::string> json =
          CallJson(backend, request.path_params.at("method"), request.body);
      if (!json.ok()) return Refuse(json.status(), response);
      response.set_content(*std::move(json), kJson);
    });
  }

  // What is the same on every daemon.
  bool ServeOpenly(const Request& request, Response& response) const {
    if (request.method != "GET" && request.method != "HEAD") return false;
    if (request.path == "/healthz") {
      response.set_content("ok\n", kText);
      return true;
    }
    const auto asset = assets_.find(
        request.path == "/" ? "index.html" : std::string(absl::StripPrefix(request.path, "/")));
    if (asset == assets_.end()) return false;
    response.set_content(asset->second.data(), asset->second.size(), TypeOf(asset->first));
    return true;
  }

  api::Address address_;
  const api::Token token_;
  const bool tls_;
  const std::map<std::string, std::string_view> assets_ = Assets();
  const std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const api::Listeners& listeners,
                                                      api::Backend& backend) {
  auto server = std::make_unique<HttpServer>(listeners, backend);
  if (absl::Status status = server->Listen(); !status.ok()) return status;
  return server;
}

}  // namespace treadle::web
