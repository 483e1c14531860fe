// treadled's flags, and the TREADLE_ environment variables that stand for them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace treadle::daemon {

// The defaults are these; `treadled --help` says what each does.
struct Flags {
  std::filesystem::path data_dir;
  std::vector<std::string> listen;
  std::string http;
  size_t workers = 0;
  std::string gil = "off";
  std::string python;
#ifdef __SANITIZE_ADDRESS__
  bool embedded = true;  // No other program has the sanitizer's runtime.
#else
  bool embedded = false;
#endif
  std::map<std::string, std::string> runtimes;  // From each name to its Python.
  std::vector<int> pool_output;
  std::vector<std::string> pool_python;
  std::vector<std::string> register_modules;
  bool registered_only = false;
  std::vector<std::filesystem::path> allow_files;
  size_t max_engines = 8;
  double engine_idle = 600;
  std::string log_level = "info";
  pid_t owner_pid = 0;

  std::filesystem::path token_file;
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  std::vector<std::string> tls_generate;
  std::filesystem::path scrape_dir;
  bool allow_plaintext = false;

  double drain_grace = 10;
  double stop_grace = 2;
  double bystander_grace = 10;
  double heartbeat_timeout = 60;

  uint64_t memory_limit = 0;
  uint64_t recycle_size = uint64_t{1} << 30;
  uint64_t table_memory = 0;
  double checkpoint_interval = 30;
  double lane_spin = 0.0001;
  size_t max_queued_jobs = 1'000'000;
  uint64_t max_input_size = uint64_t{16} << 30;
  uint64_t max_bundle_size = uint64_t{256} << 20;
  uint64_t max_store_size = uint64_t{64} << 30;
  double retention = 7 * 24 * 3600;
  double min_retention = 60;
  uint32_t max_deliveries = 10;
  uint32_t max_spans = 200'000;

  std::filesystem::path backup;
  bool check_health = false;
};

// The flags; or, having printed help or an error, the status to exit with.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace treadle::daemon
