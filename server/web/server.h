// The HTTP port: the dashboard, /metrics, /trace.json and /healthz.
//
// All but the dashboard's files and /healthz need an Authorization header. There is no cookie, so a
// browser has nothing that it could send on behalf of another site, not even of one on another port
// of the same host.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/api/backend.h"
#include "server/api/server.h"

namespace treadle::web {

class Server {
 public:
  // `listeners` must have an HTTP address. `backend` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const api::Listeners& listeners,
                                                       api::Backend& backend);
  // Ends the connections that are open.
  virtual ~Server() = default;

  // Opens the dashboard, signed in.
  virtual std::string link() const = 0;
};

}  // namespace treadle::web
