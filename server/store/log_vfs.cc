#include "server/store/log_vfs.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <array>
#include <new>
#include <string>
#include <string_view>

#include "server/posix/fd.h"

namespace treadle::store {
namespace {

// See "WAL File Format" in SQLite's manual.
constexpr size_t kFrameHeaderBytes = 24;
// SQLite's own VFS writes less than 128 KiB at a time.
constexpr size_t kMaxGatheredBytes = size_t{96} << 10;

// It follows SQLite's own object for the file, whose methods it replaces.
struct LogFile {
  sqlite3_io_methods methods;
  const sqlite3_io_methods* real = nullptr;
  const char* name = nullptr;
  // SQLite does not give out its descriptor. It has no locks on the log, which closing this would
  // drop.
  posix::Fd fd;
  sqlite3_int64 length = 0;  // As far as is known.
  // Frames that are not written yet. None ends a transaction, so no other connection needs them.
  std::string gathered;
  sqlite3_int64 gathered_offset = 0;
  bool page_may_wait = false;  // The last write was the header of such a frame.
};

sqlite3_vfs& DefaultVfs() {
  // Before SQLite's first use: its statistics take a lock for each allocation.
  [[maybe_unused]] static const int kOnce = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  static sqlite3_vfs& vfs = *sqlite3_vfs_find(nullptr);
  return vfs;
}

LogFile& LogOf(sqlite3_file* file) {
  return *reinterpret_cast<LogFile*>(reinterpret_cast<char*>(file) + DefaultVfs().szOsFile);
}

// Only the holder of SQLite's write lock gets here, so nobody else is appending.
int WriteThrough(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
  static constexpr std::array<char, size_t{64} << 10> kZeros{};
  LogFile& log = LogOf(file);
  if (offset == 0 || offset + size > log.length) {
    if (const int result = log.real->xFileSize(file, &log.length); result != SQLITE_OK)
      return result;
    const sqlite3_int64 wanted = offset + size > log.length ? log.length + log.length / 16 + 1 : 0;
    // If the disk is full, the write itself may still fit.
    while (log.length < wanted &&
           log.real->xWrite(file, kZeros.data(), kZeros.size(), log.length) == SQLITE_OK) {
      log.length += kZeros.size();
    }
  }
  return log.real->xWrite(file, data, size, offset);
}

int WriteGathered(sqlite3_file* file) {
  LogFile& log = LogOf(file);
  if (log.gathered.empty()) return SQLITE_OK;
  const int result = WriteThrough(file, log.gathered.data(), static_cast<int>(log.gathered.size()),
                                  log.gathered_offset);
  log.gathered.clear();
  return result;
}

int WriteLog(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
  LogFile& log = LogOf(file);
  const std::string_view bytes(static_cast<const char*>(data), size);
  const bool follows = offset == log.gathered_offset + std::ssize(log.gathered);
  const bool is_header = bytes.size() == kFrameHeaderBytes;
  // A commit's last header has the database's size where the others have zeros.
  const bool may_wait = is_header ? bytes.substr(4, 4) == std::string_view("\0\0\0\0", 4)
                                  : log.page_may_wait && follows;
  log.page_may_wait = is_header && may_wait;
  if (!follows || log.gathered.size() + bytes.size() > kMaxGatheredBytes) {
    if (const int result = WriteGathered(file); result != SQLITE_OK) return result;
    log.gathered_offset = offset;
  }
  log.gathered.append(bytes);
  return may_wait ? SQLITE_OK : WriteGathered(file);
}

int ReadLog(sqlite3_file* file, void* data, int size, sqlite3_int64 offset) {
  if (const int result = WriteGathered(file); result != SQLITE_OK) return result;
  return LogOf(file).real->xRead(file, data, size, offset);
}

int SyncLog(sqlite3_file* file, int flags) {
  if (const int result = WriteGathered(file); result != SQLITE_OK) return result;
  LogFile& log = LogOf(file);
  if (log.fd.valid()) return fdatasync(log.fd.get()) == 0 ? SQLITE_OK : SQLITE_IOERR_FSYNC;
  log.fd = posix::Open(log.name, O_RDONLY).value_or(posix::Fd());
  return log.real->xSync(file, flags);  // The first also syncs the folder.
}

int CloseLog(sqlite3_file* file) {
  LogFile& log = LogOf(file);
  const int result = log.real->xClose(file);
  log.~LogFile();
  return result;
}

int OpenFile(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file, int flags, int* opened) {
  const int result = DefaultVfs().xOpen(&DefaultVfs(), name, file, flags, opened);
  if (result != SQLITE_OK || (flags & SQLITE_OPEN_WAL) == 0) return result;
  auto* log = new (&LogOf(file)) LogFile{.methods = *file->pMethods, .real = file->pMethods};
  log->name = name;
  log->methods.xRead = ReadLog;
  log->methods.xWrite = WriteLog;
  log->methods.xSync = SyncLog;
  log->methods.xClose = CloseLog;
  file->pMethods = &log->methods;
  return result;
}

}  // namespace

const char* LogVfs() {
  static sqlite3_vfs vfs = [] {
    sqlite3_vfs own = DefaultVfs();
    own.zName = "treadle";
    own.szOsFile += sizeof(LogFile);
    own.xOpen = OpenFile;
    return own;
  }();
  [[maybe_unused]] static const int kOnce = sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
  return vfs.zName;
}

}  // namespace treadle::store
