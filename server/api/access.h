// Who may connect. Whoever may submit a job may run any code as the daemon's user.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace treadle::api {

class Token {
 public:
  // Reads the file, or creates it, private to its owner, with a new token.
  static absl::StatusOr<Token> LoadOrCreate(const std::filesystem::path& path);

  // Whether this is the value of a right "authorization" header. Its time tells nothing of the
  // token.
  bool Authorizes(std::string_view header) const;

 private:
  explicit Token(std::string digest) : digest_(std::move(digest)) {}

  std::string digest_;
};

struct Address {
  // "unix:PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  bool tcp() const { return socket.empty(); }
  // Whether every address that the host stands for is a loopback one.
  absl::StatusOr<bool> IsLoopback() const;
  // Refuses a unix socket on which somebody is listening, since gRPC would take it over.
  absl::Status CheckVacant() const;

  std::filesystem::path socket;
  std::string host;
  int port = 0;
};

}  // namespace treadle::api
