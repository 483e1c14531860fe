#include "server/api/access.h"

#include <netdb.h>
#include <netinet/in.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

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

// A host may stand for several addresses. One that this machine has is enough, if none is taken.
absl::Status CheckPort(const Address& address) {
  ABSL_ASSIGN_OR_RETURN(const Resolved found, Resolve(address));
  int error = 0;
  bool bound = false;
  for (const addrinfo* it = found.get(); it != nullptr && error != EADDRINUSE; it = it->ai_next) {
    const posix::Fd probe(socket(it->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    error = bind(probe.get(), it->ai_addr, it->ai_addrlen) == 0 ? 0 : errno;
    bound |= error == 0;
  }
  if (bound && error != EADDRINUSE) return absl::OkStatus();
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

absl::Status Address::CheckVacant() const {
  if (tcp()) return CheckPort(*this);
  if (access(socket.parent_path().c_str(), W_OK) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot listen on " + ToString());
  }
  const absl::Status probe = posix::Connect(socket, SOCK_NONBLOCK).status();
  if (!probe.ok() && errno != EAGAIN) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("another process is listening on ", ToString()));
}

}  // namespace treadle::api
