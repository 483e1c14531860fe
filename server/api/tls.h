// The certificate and key of the TCP ports.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace treadle::api {

// Call it before OpenSSL's first use. That would otherwise take itself apart at exit, while gRPC's
// threads may still be using it.
void KeepOpenSslAtExit();

struct Tls {
  // Refuses, naming the file, a pair that no client could connect with. If neither file exists and
  // there are `hosts`, names or IP addresses, it first makes a self-signed pair for those.
  static absl::StatusOr<Tls> LoadOrCreate(const std::filesystem::path& certificate,
                                          const std::filesystem::path& key,
                                          const std::vector<std::string>& hosts);

  // In PEM; both are empty where there is no TLS. The chain holds no key, even if its file does.
  std::string certificate;
  std::string key;
};

}  // namespace treadle::api
