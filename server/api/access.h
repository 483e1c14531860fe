// Who may connect. Whoever may submit a job may run any code as the daemon's user.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/posix/fd.h"

namespace treadle::api {

class Token {
 public:
  // Reads the file, or creates it, private to its owner, with a new token.
  static absl::StatusOr<Token> LoadOrCreate(const std::filesystem::path& path);

  // Whether this is the value of a right "authorization" header. Its time tells nothing of the
  // token.
  bool Authorizes(std::string_view header) const;
  // The same for HTTP, where the key will do too.
  bool AuthorizesHttp(std::string_view header) const;

  // Derived from the token, and no way back to it. It cannot run code, so it may be shown in links.
  const std::string& http_key() const { return http_key_; }

 private:
  explicit Token(std::string_view token);

  std::string http_key_;
  std::string digest_;
  std::string http_digest_;
};

struct Address {
  // "unix:PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  bool tcp() const { return socket.empty(); }
  // Whether every address that the host stands for is a loopback one.
  absl::StatusOr<bool> IsLoopback() const;
  // Refuses a port that cannot be had; and a unix socket on which somebody is listening, which
  // would be taken over.
  absl::Status CheckVacant() const;
  // For TCP: a socket for each address that the host stands for. A port of 0 becomes the real one.
  absl::StatusOr<std::vector<posix::Fd>> Listen();

  std::filesystem::path socket;
  std::string host;
  int port = 0;
};

}  // namespace treadle::api
