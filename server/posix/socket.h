// Stream sockets of this host. A name is a path; or, after a zero byte, one of the abstract
// namespace.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/posix/fd.h"

namespace treadle::posix {

inline std::string AbstractName(std::string_view name) { return '\0' + std::string(name); }

// It does not block. A path gets a socket that is private to its owner, in place of any old one.
absl::StatusOr<Fd> Listen(const std::string& name);
// `flags` are added to the socket's type.
absl::StatusOr<Fd> Connect(const std::string& name, int flags = 0);
// Whether the process at the other end has this one's user.
bool IsOurUser(int socket);

}  // namespace treadle::posix
