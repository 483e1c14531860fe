// treadled on a file system that fails on demand, set by environment variables.
//
// FAULTS_DISK_FULL=FILE   While FILE exists, every write fails for lack of space.
// FAULTS_UNREADABLE=FILE  While FILE exists, SQLite's read-only connections get I/O errors.
// FAULTS_SYNCED=FOLDER    FOLDER mirrors what a power cut would leave: a file's contents, named by
//                         its inode, as of its last sync; and NAME.listing, a folder's entries.
// FAULTS_NO_SYNC=REGEX    That mirror misses the syncs of the paths in which REGEX is found.
// FAULTS_KILL_AT=N        The process is killed halfway through SQLite's Nth write, or before the
//                         sync that comes in its place.
#include <sqlite3.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <regex>
#include <string>
#include <tuple>

#include "server/daemon/daemon.h"

namespace {

namespace fs = std::filesystem;

bool IsFlagged(const char* variable) {
  const char* flag = secure_getenv(variable);
  return flag != nullptr && fs::exists(flag);
}

bool DiskIsFull() { return IsFlagged("FAULTS_DISK_FULL"); }

bool IsTimeToDie() {
  static std::atomic<int> steps = 0;
  const char* last = secure_getenv("FAULTS_KILL_AT");
  return last != nullptr && ++steps == std::stoi(last);
}

bool MissesSync(const fs::path& path) {
  const char* pattern = secure_getenv("FAULTS_NO_SYNC");
  return pattern != nullptr && std::regex_search(path.native(), std::regex(pattern));
}

std::string InodeOf(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return std::to_string(status.st_ino);
}

void Mirror(const fs::path& path) {
  const char* setting = secure_getenv("FAULTS_SYNCED");
  if (setting == nullptr || MissesSync(path)) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const fs::path mirror = setting;
  fs::create_directories(mirror);
  const fs::path draft = mirror / "draft";
  if (!fs::is_directory(path)) {
    // The source stays open for good: closing it would drop the locks that SQLite holds on it.
    static std::map<std::string, std::ifstream> sources;
    std::ifstream& source = sources.try_emplace(InodeOf(path), path).first->second;
    source.clear();
    std::ofstream(draft) << source.seekg(0).rdbuf();
    return fs::rename(draft, mirror / InodeOf(path));
  }
  {
    std::ofstream listing(draft);
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (!entry.is_regular_file()) continue;
      const std::string inode = InodeOf(entry.path());
      listing << inode << ' ' << entry.path().filename().native() << '\n';
    }
  }
  fs::rename(draft, mirror / (path.filename().native() + ".listing"));
}

// SQLite's own VFS, with some of each file's methods wrapped.
class FaultyVfs {
 public:
  static const char* Register() {
    real_ = sqlite3_vfs_find(nullptr);
    static sqlite3_vfs vfs = *real_;
    vfs.zName = "faulty";
    vfs.xOpen = Open;
    sqlite3_vfs_register(&vfs, 0);
    return vfs.zName;
  }

 private:
  struct Methods : sqlite3_io_methods {
    const sqlite3_io_methods* real = nullptr;
    fs::path path;
  };

  static const Methods& MethodsOf(sqlite3_file* file) {
    return *static_cast<const Methods*>(file->pMethods);
  }

  static int Open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file, int flags, int* out) {
    const int result = real_->xOpen(real_, name, file, flags, out);
    if (result != SQLITE_OK || name == nullptr) return result;
    static std::mutex mutex;
    static std::map<std::pair<std::string, bool>, Methods> by_path;
    const bool read_only = (flags & SQLITE_OPEN_READONLY) != 0;
    const std::scoped_lock lock(mutex);
    const auto [place, added] =
        by_path.try_emplace({name, read_only}, Methods{*file->pMethods, file->pMethods, name});
    if (added) {
      place->second.xWrite = Write;
      place->second.xSync = Sync;
      if (read_only) place->second.xRead = Read;
    }
    file->pMethods = &place->second;
    return result;
  }

  static int Read(sqlite3_file* file, void* data, int size, sqlite3_int64 offset) {
    return IsFlagged("FAULTS_UNREADABLE") ? SQLITE_IOERR_READ
                                          : MethodsOf(file).real->xRead(file, data, size, offset);
  }

  static int Write(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
    if (IsTimeToDie()) {
      MethodsOf(file).real->xWrite(file, data, size / 2, offset);
      std::ignore = raise(SIGKILL);
    }
    return DiskIsFull() ? SQLITE_FULL : MethodsOf(file).real->xWrite(file, data, size, offset);
  }

  static int Sync(sqlite3_file* file, int flags) {
    if (IsTimeToDie()) std::ignore = raise(SIGKILL);
    Mirror(MethodsOf(file).path);
    return MethodsOf(file).real->xSync(file, flags);
  }

  static inline sqlite3_vfs* real_ = nullptr;
};

class FaultyFileSystem final : public treadle::store::FileSystem {
 public:
  absl::Status Write(int fd, std::string_view bytes) override {
    return DiskIsFull() ? absl::ErrnoToStatus(ENOSPC, "write") : FileSystem::Write(fd, bytes);
  }
  absl::Status Sync(const fs::path& path) override {
    Mirror(path);
    return FileSystem::Sync(path);
  }
  const char* SqliteVfs() override { return vfs_; }

 private:
  const char* vfs_ = FaultyVfs::Register();
};

}  // namespace

int main(int argc, char** argv) {
  FaultyFileSystem files;
  return treadle::daemon::Main(argc, argv, files);
}
