// The server: treadle.v1.JobService, by gRPC and by the local protocol; health and reflection.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/api/access.h"
#include "server/api/backend.h"
#include "server/api/tls.h"

namespace treadle::api {

// Where to listen, and on what terms. A unix socket is open to the daemon's user alone, and needs
// no token; TCP needs the token for every call but the health checks.
struct Listeners {
  struct Options {
    std::vector<std::string> addresses;
    std::string http;  // May be empty.
    std::filesystem::path token_file;
    std::filesystem::path tls_cert;
    std::filesystem::path tls_key;
    std::vector<std::string> tls_hosts;  // For which to make those two, if they are missing.
    // Allows TCP beyond loopback without TLS.
    bool allow_plaintext = false;
  };

  // Checks the options, and reads the files that they name, before anything has started.
  static absl::StatusOr<Listeners> Prepare(const Options& options);

  std::vector<Address> addresses;
  std::optional<Address> http;
  std::optional<Token> token;
  Tls tls;
};

class Server {
 public:
  // `for_jobs` is a LocalSocket's.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Listeners listeners, posix::Fd for_jobs,
                                                       Backend& backend);
  // Ends the calls that are still open, after a moment for them to finish.
  virtual ~Server() = default;

  // With the real ports in place of zeros.
  virtual const std::vector<Address>& addresses() const = 0;
};

// Whether a daemon answers on this unix socket within a few seconds.
absl::Status CheckHealth(const Address& address);

}  // namespace treadle::api
