// Tells those who started the daemon, or watch it, that it is ready and how to reach it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/api/server.h"

namespace treadle::daemon {

// On standard output, and to systemd if that has asked. `dashboard` is a link, or empty.
void AnnounceReady(const std::string& dashboard, const std::vector<api::Address>& addresses);

// Leaves `key` and `cert.pem` there for every user to read: enough for HTTP, not to run code.
absl::Status WriteScrapeFiles(const std::filesystem::path& folder, const api::Listeners& listeners);

}  // namespace treadle::daemon
