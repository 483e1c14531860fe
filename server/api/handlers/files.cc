// FindFiles: the files of the daemon's own host that a client elsewhere may name. It looks only
// under --allow-files, and says nothing of what is outside.
#include <fnmatch.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "server/api/handlers/handlers.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 100'000;
// As in the Python client.
constexpr uint64_t kEndBytes = 2048;

bool IsUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool IsGlob(const fs::path& part) {
  return part.native().find_first_of("*?[") != std::string::npos;
}

// What Spark, Hadoop and Dask keep beside the data that they write.
bool IsMarker(std::string_view name) {
  if (absl::ConsumePrefix(&name, "_committed_") || absl::ConsumePrefix(&name, "_started_")) {
    absl::ConsumePrefix(&name, "vacuum");
    return !name.empty() && std::ranges::all_of(name, absl::ascii_isdigit);
  }
  return name == "_SUCCESS" || name == "_temporary" || name == "_metadata" ||
         name == "_common_metadata" || name == "_spark_metadata" || name == "_delta_log";
}

// Lets a file that has grown be told from one that has been rewritten.
void NoteEnds(v1::FindFilesResponse& response) {
  for (v1::File& file : *response.mutable_files()) {
    const uint64_t size = std::min(file.size(), kEndBytes);
    std::string ends(2 * size, '\0');
    std::ifstream stream(file.path(), std::ios::binary);
    stream.read(ends.data(), static_cast<std::streamsize>(size));
    stream.seekg(static_cast<std::streamoff>(file.size() - size));
    stream.read(&ends[size], static_cast<std::streamsize>(size));
    if (stream)
      file.set_ends_checksum(crc32_z(0, reinterpret_cast<Bytef*>(ends.data()), ends.size()));
  }
}

struct FoundFile {
  fs::path path;
  uint32_t depth = 0;  // As in v1::File.
};

// By where each really is, since links may lead to one folder in several ways.
using Found = std::map<fs::path, FoundFile>;

// Expands one pattern, by the rules of the Python client's own.
class Search {
 public:
  Search(const v1::GetServerInfoResponse& server, fs::path pattern, bool is_table)
      : server_(server), pattern_(std::move(pattern)), is_table_(is_table) {}

  absl::StatusOr<Found> Expand() {
    // The part that is spelt out; a name may have a glob's characters.
    fs::path start;
    auto rest = pattern_.begin();
    for (; rest != pattern_.end() && (!IsGlob(*rest) || fs::exists(start / *rest)); ++rest) {
      start /= *rest;
    }
    ABSL_RETURN_IF_ERROR(CheckAllowed(start));
    given_parts_ = CountParts(start);
    ABSL_RETURN_IF_ERROR(Match(start, rest));
    if (!found_.empty()) return std::move(found_);
    return absl::NotFoundError("no file on the daemon's host matches " + Shown(pattern_));
  }

 private:
  using Part = fs::path::const_iterator;

  static std::string Shown(const fs::path& path) { return absl::Utf8SafeCHexEscape(path.native()); }

  static ptrdiff_t CountParts(const fs::path& path) {
    return std::ranges::count_if(path, [](const fs::path& part) { return !part.empty(); });
  }

  // Whether `part`, which matches `name`, passes over it all the same. A folder's is "*".
  bool IsLeftOut(std::string_view name, std::string_view part) const {
    if (!name.starts_with('_') || part.starts_with('_')) return false;
    return (is_table_ && part == "*") || IsMarker(name);
  }

  absl::Status CheckAllowed(const fs::path& path) const {
    std::error_code unreadable;
    const fs::path real = fs::weakly_canonical(path, unreadable);
    const auto holds = [&](const std::string& folder) { return IsUnder(real, folder); };
    if (path.is_absolute() && std::ranges::any_of(server_.file_folders(), holds)) {
      return absl::OkStatus();
    }
    return absl::PermissionDeniedError(absl::StrCat(
        Shown(path), " is not an absolute path that stays inside the daemon's --allow-files (",
        server_.file_folders().empty() ? "it has none"
                                       : absl::StrJoin(server_.file_folders(), ", "),
        ")"));
  }

  absl::Status Match(const fs::path& path, Part part) {
    if (part == pattern_.end()) {
      if (fs::is_directory(path)) return Descend(path, part);
      if (!fs::is_regular_file(path)) return absl::OkStatus();
      ABSL_RETURN_IF_ERROR(CheckAllowed(path));
      FoundFile& shortest = found_[fs::canonical(path.parent_path()) / path.filename()];
      if (shortest.path.empty() || path.native().size() < shortest.path.native().size()) {
        const ptrdiff_t depth = std::max<ptrdiff_t>(CountParts(path) - given_parts_ - 1, 0);
        shortest = {.path = path, .depth = static_cast<uint32_t>(depth)};
      }
      return wire::CheckLimit("the list of files", found_.size(), kMaxFiles, "files");
    }
    if (!fs::is_directory(path)) return absl::OkStatus();
    if (*part == "**") return Descend(path, std::next(part));
    ABSL_RETURN_IF_ERROR(CheckAllowed(path));
    for (const fs::path& entry : fs::directory_iterator(path)) {
      const std::string name = entry.filename();
      if (fnmatch(part->c_str(), name.c_str(), FNM_PERIOD | FNM_NOESCAPE) != 0) continue;
      if (IsLeftOut(name, part->native())) continue;
      ABSL_RETURN_IF_ERROR(Match(entry, std::next(part)));
    }
    return absl::OkStatus();
  }

  // Matches `part` at any depth. It leaves out what is hidden, and follows no link in a circle.
  absl::Status Descend(const fs::path& path, Part part) {
    if (!fs::is_directory(path)) return Match(path, part);
    ABSL_RETURN_IF_ERROR(CheckAllowed(path));
    const auto [place, added] =
        above_.emplace(fs::canonical(path), std::distance(part, pattern_.end()));
    if (!added) return absl::OkStatus();
    if (part != pattern_.end()) {
      ABSL_RETURN_IF_ERROR(Match(path, part));
    }
    for (const fs::path& entry : fs::directory_iterator(path)) {
      const std::string name = entry.filename();
      if (name.starts_with('.') || IsLeftOut(name, "*")) continue;
      ABSL_RETURN_IF_ERROR(Descend(entry, part));
    }
    above_.erase(place);
    return absl::OkStatus();
  }

  const v1::GetServerInfoResponse& server_;
  const fs::path pattern_;
  const bool is_table_;
  ptrdiff_t given_parts_ = 0;  // Those of the pattern before its first wildcard.
  std::set<std::pair<fs::path, ptrdiff_t>> above_;  // Each with how much of the pattern is left.
  Found found_;
};

}  // namespace

absl::Status FindFiles(Backend& backend, const v1::FindFilesRequest& request,
                       v1::FindFilesResponse& response) try {
  const bool is_table = request.format() != v1::FORMAT_UNSPECIFIED;
  std::set<fs::path> places;
  for (const std::string& pattern : request.patterns()) {
    if (pattern.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("a path has a zero byte");
    }
    // A shell's expansion of `table/*` names them outright.
    if (is_table && request.patterns_size() > 1 &&
        IsMarker(fs::path(pattern).filename().native())) {
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const Found found, Search(backend.info, pattern, is_table).Expand());
    const int earlier = response.files_size();
    for (const auto& [place, each] : found) {
      struct stat status{};
      if (!places.insert(place).second || stat(each.path.c_str(), &status) != 0) continue;
      v1::File& file = *response.add_files();
      file.set_path(each.path.native());
      file.set_depth(each.depth);
      file.set_size(status.st_size);
      file.set_modified_ns((status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec);
    }
    ABSL_RETURN_IF_ERROR(
        wire::CheckLimit("the list of files", response.files_size(), kMaxFiles, "files"));
    auto& files = *response.mutable_files();
    std::ranges::sort(files.begin() + earlier, files.end(), {}, &v1::File::path);
  }
  NoteEnds(response);
  return absl::OkStatus();
} catch (const fs::filesystem_error& error) {
  return absl::FailedPreconditionError(
      absl::StrCat("the daemon cannot read ", absl::Utf8SafeCHexEscape(error.path1().native()),
                   ": ", error.code().message()));
}

}  // namespace treadle::api
