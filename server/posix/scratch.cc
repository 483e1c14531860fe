#include "server/posix/scratch.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace treadle::posix {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLinkName = "executable";
constexpr std::string_view kFolderPrefix = "treadle-executable-";

bool IsMountedNoexec(const char* path) {
  struct statvfs disk{};
  return statvfs(path, &disk) == 0 && (disk.f_flag & ST_NOEXEC) != 0;
}

}  // namespace

void LinkExecutableFolder(const fs::path& scratch) {
  if (!IsMountedNoexec(scratch.parent_path().c_str())) return;
  const char* const chosen = secure_getenv("TMPDIR");
  for (const char* parent : {chosen, "/var/tmp", "/tmp", "/dev/shm"}) {
    if (parent == nullptr || *parent != '/' || IsMountedNoexec(parent)) continue;
    std::string folder = (fs::path(parent) / kFolderPrefix).native() + "XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) continue;
    std::error_code error;
    fs::create_directory(scratch, error);
    fs::create_directory_symlink(folder, scratch / kLinkName, error);
    if (error) rmdir(folder.c_str());
    return;
  }
}

void RemoveExecutableFolder(const fs::path& scratch) {
  std::error_code ignored;
  const fs::path folder = fs::read_symlink(scratch / kLinkName, ignored);
  if (folder.filename().native().starts_with(kFolderPrefix)) fs::remove_all(folder, ignored);
}

}  // namespace treadle::posix
