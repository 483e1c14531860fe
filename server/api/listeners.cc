#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/api/server.h"
#include "server/posix/fd.h"

namespace treadle::api {
namespace {

absl::Status CheckExposure(const Address& address, const Listeners::Options& options) {
  ABSL_ASSIGN_OR_RETURN(const bool loopback, address.IsLoopback());
  if (loopback || !options.tls_cert.empty() || options.allow_plaintext) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(address.ToString(),
                   " is reachable from other hosts, so it needs --tls-cert and --tls-key, or "
                   "--tls-generate; "
                   "on a network that you trust with the token, pass --allow-plaintext instead"));
}

}  // namespace

absl::StatusOr<Listeners> Listeners::Prepare(const Options& options) {
  Listeners listeners;
  for (const std::string& text : options.addresses) {
    ABSL_ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
    listeners.addresses.push_back(address);
    if (address.tcp()) {
      ABSL_RETURN_IF_ERROR(CheckExposure(address, options));
    }
    ABSL_RETURN_IF_ERROR(address.CheckVacant());
  }
  if (!options.http.empty()) {
    const absl::StatusOr<Address> address = Address::Parse(options.http);
    if (!address.ok() || !address->tcp()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--http needs HOST:PORT, not '", options.http, "'"));
    }
    ABSL_RETURN_IF_ERROR(CheckExposure(*address, options));
    ABSL_RETURN_IF_ERROR(address->CheckVacant());
    if (address->port != 0 &&
        std::ranges::find(options.addresses, options.http) != options.addresses.end()) {
      return absl::InvalidArgumentError("--listen and --http cannot share " + options.http);
    }
    listeners.http = *address;
  }
  if (!options.tls_cert.empty()) {
    ABSL_ASSIGN_OR_RETURN(listeners.tls,
                          Tls::LoadOrCreate(options.tls_cert, options.tls_key, options.tls_hosts));
  }
  if (listeners.http || std::ranges::any_of(listeners.addresses, &Address::tcp)) {
    ABSL_ASSIGN_OR_RETURN(listeners.token, Token::LoadOrCreate(options.token_file));
  }
  return listeners;
}

}  // namespace treadle::api
