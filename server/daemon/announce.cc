#include "server/daemon/announce.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <iostream>

#include "absl/status/status_macros.h"
#include "server/posix/fd.h"

namespace treadle::daemon {
namespace {

// The protocol of sd_notify(3), which is too small to link libsystemd for.
void NotifySystemd(std::string_view state) {
  const char* path = secure_getenv("NOTIFY_SOCKET");
  if (path == nullptr) return;
  sockaddr_un target{.sun_family = AF_UNIX};
  const size_t size = std::string_view(path).copy(target.sun_path, sizeof(target.sun_path));
  if (target.sun_path[0] == '@') target.sun_path[0] = '\0';
  const posix::Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), 0, reinterpret_cast<sockaddr*>(&target),
         offsetof(sockaddr_un, sun_path) + size);
}

}  // namespace

void AnnounceReady(const std::string& dashboard, const std::vector<api::Address>& addresses) {
  if (!dashboard.empty()) std::cout << "dashboard at " << dashboard << '\n';
  for (const api::Address& address : addresses) {
    std::cout << "listening on " << address.ToString() << '\n';
  }
  std::cout.flush();
  NotifySystemd("READY=1");
}

absl::Status WriteScrapeFiles(const std::filesystem::path& folder,
                              const api::Listeners& listeners) {
  if (!listeners.http || !listeners.token)
    return absl::FailedPreconditionError("--scrape-dir needs --http");
  ABSL_RETURN_IF_ERROR(posix::ReplaceFile(folder / "key", listeners.token->http_key(), 0644));
  if (listeners.tls.certificate.empty()) return absl::OkStatus();
  return posix::ReplaceFile(folder / "cert.pem", listeners.tls.certificate, 0644);
}

}  // namespace treadle::daemon
