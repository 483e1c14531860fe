#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/api/server.h"
#include "server/posix/fd.h"

namespace treadle::api {

absl::StatusOr<Listeners> Listeners::Prepare(const Options& options) {
  Listeners listeners;
  const bool tls = !options.tls_cert.empty();
  if (tls) {
    ABSL_ASSIGN_OR_RETURN(listeners.certificate, posix::ReadFile(options.tls_cert));
    ABSL_ASSIGN_OR_RETURN(listeners.key, posix::ReadFile(options.tls_key));
    if (listeners.certificate.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(options.tls_cert.native(), " is empty"));
    }
  }
  for (const std::string& text : options.addresses) {
    ABSL_ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
    listeners.addresses.push_back(address);
    if (!address.tcp()) {
      ABSL_RETURN_IF_ERROR(address.CheckVacant());
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const bool loopback, address.IsLoopback());
    if (!loopback && !tls && !options.allow_plaintext) {
      return absl::FailedPreconditionError(absl::StrCat(
          text,
          " is reachable from other hosts, so it needs --tls-cert and --tls-key; "
          "on a network that you trust with the token, pass --allow-plaintext instead"));
    }
  }
  if (std::ranges::any_of(listeners.addresses, &Address::tcp)) {
    ABSL_ASSIGN_OR_RETURN(listeners.token, Token::LoadOrCreate(options.token_file));
  }
  return listeners;
}

}  // namespace treadle::api
