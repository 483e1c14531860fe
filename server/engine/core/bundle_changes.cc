#include "server/engine/core/bundle_changes.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "server/engine/core/python.h"

namespace treadle::engine {
namespace {

std::atomic<int> folder_events = -1;
// The kernel's limits have left some folder without a watch.
std::atomic<bool> has_unwatched_folder = false;
// Set before the first event is read, so that no thread finds neither this nor the event.
std::atomic<bool> has_had_folder_events = false;

bool HasUnreadFolderEvents() {
  int bytes = 0;
  return folder_events >= 0 && ioctl(folder_events, FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace

void WatchFolder(const std::filesystem::path& folder) {
  if (folder_events < 0) folder_events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  // A write through a mapping shows only when the file is closed.
  constexpr uint32_t kWrites = IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_DELETE | IN_MOVE;
  if (inotify_add_watch(folder_events, folder.c_str(), kWrites) < 0) {
    has_unwatched_folder = true;
    has_had_folder_events = true;
  }
}

bool TakeFolderEvents() {
  bool found = has_unwatched_folder;
  std::array<char, 4096> events{};
  while (read(folder_events, events.data(), events.size()) > 0) found = true;
  return found;
}

uint64_t CountBundleChanges() {
  if (HasUnreadFolderEvents()) has_had_folder_events = true;
  return CountKnownBundleChanges();
}

uint64_t CountKnownBundleChanges() {
  return has_had_folder_events ? CallRunner("count_bundle_changes").cast<uint64_t>() : 0;
}

void RefuseBundleChanges(uint64_t before) {
  if (CountBundleChanges() > before) CallRunner("refuse_bundle_changes");
}

}  // namespace treadle::engine
