#include "server/posix/socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

namespace treadle::posix {
namespace {

int Address(decltype(connect) operation, const Fd& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(address.sun_path, sizeof(address.sun_path));
  return operation(socket.get(), reinterpret_cast<sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + size);
}

}  // namespace

absl::StatusOr<Fd> Listen(const std::string& name) {
  Fd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (struct stat old{}; stat(name.c_str(), &old) == 0 && S_ISSOCK(old.st_mode)) {
    unlink(name.c_str());
  }
  // Before it has a name, so that it is private from its first moment.
  if (fchmod(listener.get(), 0600) != 0 || Address(bind, listener, name) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return LastError("cannot listen on unix:" + name);
  }
  return listener;
}

absl::StatusOr<Fd> Connect(const std::string& name, int flags) {
  Fd link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (TEMP_FAILURE_RETRY(Address(connect, link, name)) != 0) return LastError("connect");
  return link;
}

bool IsOurUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace treadle::posix
