#include "server/api/server_files.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/api/validation.h"

namespace treadle::api {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 100'000;

bool IsUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool IsGlob(const fs::path& part) {
  return part.native().find_first_of("*?[") != std::string::npos;
}

// By where each really is, since links may lead to one folder in several ways.
using Found = std::map<fs::path, fs::path>;

// Expands one pattern, by the rules of the Python client's own.
class Search {
 public:
  Search(const v1::GetServerInfoResponse& server, fs::path pattern)
      : server_(server), pattern_(std::move(pattern)) {}

  absl::StatusOr<Found> Run() {
    // The part that is spelt out; a name may have a glob's characters.
    fs::path start;
    auto rest = pattern_.begin();
    for (; rest != pattern_.end() && (!IsGlob(*rest) || fs::exists(start / *rest)); ++rest) {
      start /= *rest;
    }
    ABSL_RETURN_IF_ERROR(CheckAllowed(start));
    ABSL_RETURN_IF_ERROR(Match(start, rest));
    if (!found_.empty()) return std::move(found_);
    return absl::NotFoundError("no file on the daemon's host matches " + Shown(pattern_));
  }

 private:
  using Part = fs::path::const_iterator;

  static std::string Shown(const fs::path& path) { return absl::Utf8SafeCHexEscape(path.native()); }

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
      fs::path& shortest = found_[fs::canonical(path.parent_path()) / path.filename()];
      if (shortest.empty() || path.native().size() < shortest.native().size()) shortest = path;
      return CheckLimit("the list of files", found_.size(), kMaxFiles, "files");
    }
    if (!fs::is_directory(path)) return absl::OkStatus();
    if (*part == "**") return Descend(path, std::next(part));
    ABSL_RETURN_IF_ERROR(CheckAllowed(path));
    for (const fs::path& entry : fs::directory_iterator(path)) {
      if (fnmatch(part->c_str(), entry.filename().c_str(), FNM_PERIOD | FNM_NOESCAPE) != 0)
        continue;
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
      if (entry.filename().native().starts_with('.')) continue;
      ABSL_RETURN_IF_ERROR(Descend(entry, part));
    }
    above_.erase(place);
    return absl::OkStatus();
  }

  const v1::GetServerInfoResponse& server_;
  const fs::path pattern_;
  std::set<std::pair<fs::path, ptrdiff_t>> above_;  // Each with how much of the pattern is left.
  Found found_;
};

}  // namespace

absl::Status FindFiles(const v1::GetServerInfoResponse& server, const v1::FindFilesRequest& request,
                       v1::FindFilesResponse& response) try {
  for (const std::string& pattern : request.patterns()) {
    if (pattern.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("a path has a zero byte");
    }
    ABSL_ASSIGN_OR_RETURN(const Found found, Search(server, pattern).Run());
    for (const auto& [place, path] : found) {
      struct stat status{};
      if (stat(path.c_str(), &status) != 0) continue;
      v1::File& file = *response.add_files();
      file.set_path(path.native());
      file.set_size(status.st_size);
      file.set_modified_ns((status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec);
    }
    ABSL_RETURN_IF_ERROR(
        CheckLimit("the list of files", response.files_size(), kMaxFiles, "files"));
  }
  std::ranges::sort(*response.mutable_files(), {}, &v1::File::path);
  return absl::OkStatus();
} catch (const fs::filesystem_error& error) {
  return absl::FailedPreconditionError(
      absl::StrCat("the daemon cannot read ", absl::Utf8SafeCHexEscape(error.path1().native()),
                   ": ", error.code().message()));
}

}  // namespace treadle::api
