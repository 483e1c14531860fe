#include "server/api/access.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/posix/fd.h"
#include "server/posix/random.h"
#include "server/posix/socket.h"
#include "server/store/sha256.h"

namespace treadle::api {
namespace {

constexpr size_t kMinTokenLength = 16;

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<Resolved> Resolve(const Address& address) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(name.c_str(), std::to_string(address.port).c_str(), &wanted, &found)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on ", address.host, ": ", gai_strerror(error)));
  }
  return Resolved(found, freeaddrinfo);
}

// Connections inherit the options.
posix::Fd OpenTcpSocket(int family) {
  posix::Fd fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid()) return fd;
  const int on = 1;
  const int off = 0;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (family == AF_INET6) setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  return fd;
}

// A host may stand for several addresses. One that this machine has is enough, if none is taken.
absl::StatusOr<std::vector<posix::Fd>> ListenOnEach(const Address& address, int& port) {
  ABSL_ASSIGN_OR_RETURN(const Resolved found, Resolve(address));
  std::vector<posix::Fd> sockets;
  std::set<std::string_view> seen;
  int error = 0;
  for (const addrinfo* it = found.get(); it != nullptr && error != EADDRINUSE; it = it->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(it->ai_addr), it->ai_addrlen).second) continue;
    sockaddr_in6 local{};  // Its port is where IPv4 has it.
    socklen_t size = it->ai_addrlen;
    std::memcpy(&local, it->ai_addr, size);
    local.sin6_port = htons(port);
    auto* name = reinterpret_cast<sockaddr*>(&local);
    posix::Fd fd = OpenTcpSocket(it->ai_family);
    if (!fd.valid() || bind(fd.get(), name, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
        getsockname(fd.get(), name, &size) != 0) {
      error = errno;
      continue;
    }
    port = ntohs(local.sin6_port);
    sockets.push_back(std::move(fd));
  }
  if (!sockets.empty() && error != EADDRINUSE) return sockets;
  return absl::ErrnoToStatus(error, "cannot listen on " + address.ToString());
}

bool HashesTo(std::string_view header, const std::string& digest) {
  return CRYPTO_memcmp(store::Sha256::Of(header).data(), digest.data(), digest.size()) == 0;
}

}  // namespace

absl::StatusOr<Token> Token::LoadOrCreate(const std::filesystem::path& path) {
  if (access(path.c_str(), F_OK) != 0) {
    ABSL_RETURN_IF_ERROR(posix::ReplaceFile(path, posix::RandomHex(32) + "\n", 0600));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string contents, posix::ReadFile(path));
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(contents, "\xEF\xBB\xBF"));
  if (token.size() < kMinTokenLength || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrCat(path.native(),
                                                   " must hold one token of at least ",
                                                   kMinTokenLength, " visible ASCII characters"));
  }
  return Token(token);
}

Token::Token(std::string_view token)
    : http_key_(absl::BytesToHexString(
          store::Sha256::Of(absl::StrCat("treadle http key ", token)).substr(0, 16))),
      digest_(store::Sha256::Of(absl::StrCat("Bearer ", token))),
      http_digest_(store::Sha256::Of(absl::StrCat("Bearer ", http_key_))) {}

bool Token::Authorizes(std::string_view header) const { return HashesTo(header, digest_); }

bool Token::AuthorizesHttp(std::string_view header) const {
  return HashesTo(header, http_digest_) || Authorizes(header);
}

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  Address address;
  if (std::string_view path = text; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    address.socket = std::filesystem::absolute(path).lexically_normal();
    if (address.socket.native().size() < sizeof(sockaddr_un::sun_path)) return address;
    return absl::InvalidArgumentError(
        absl::StrCat("the socket path ", address.socket.native(),
                     " is longer than 107 bytes; pass a shorter one as --listen unix:PATH"));
  }
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is neither unix:PATH nor HOST:PORT"));
  }
  address.host = text.substr(0, colon);
  return address;
}

std::string Address::ToString() const {
  return tcp() ? absl::StrCat(host, ":", port) : absl::StrCat("unix:", socket.native());
}

absl::StatusOr<bool> Address::IsLoopback() const {
  ABSL_ASSIGN_OR_RETURN(const Resolved found, Resolve(*this));
  for (const addrinfo* it = found.get(); it != nullptr; it = it->ai_next) {
    const bool loopback =
        it->ai_family == AF_INET
            ? ntohl(reinterpret_cast<sockaddr_in*>(it->ai_addr)->sin_addr.s_addr) >> 24 == 127
            : IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<sockaddr_in6*>(it->ai_addr)->sin6_addr);
    if (!loopback) return false;
  }
  return true;
}

absl::StatusOr<std::vector<posix::Fd>> Address::Listen() {
  if (host != "0.0.0.0" && host != "[::]") return ListenOnEach(*this, port);
  // Either means every address, of IPv6 too if this machine has that.
  auto sockets = ListenOnEach({.host = "[::]", .port = port}, port);
  return sockets.ok() ? std::move(sockets) : ListenOnEach({.host = "0.0.0.0", .port = port}, port);
}

absl::Status Address::CheckVacant() const {
  if (tcp()) return Address(*this).Listen().status();
  if (access(socket.parent_path().c_str(), W_OK) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot listen on " + ToString());
  }
  const absl::Status probe = posix::Connect(socket, SOCK_NONBLOCK).status();
  if (!probe.ok() && errno != EAGAIN) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("another process is listening on ", ToString()));
}

}  // namespace treadle::api
