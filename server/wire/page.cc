#include "server/wire/page.h"

#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

#include "server/posix/fd.h"

namespace treadle::wire {

absl::StatusOr<std::unique_ptr<Page>> Page::Map(int fd, size_t workers) {
  const size_t size = (workers + 1) * sizeof(Slot);
  if (ftruncate(fd, static_cast<off_t>(size)) != 0) return posix::LastError("ftruncate");
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return posix::LastError("mmap");
  return std::unique_ptr<Page>(new Page({static_cast<Slot*>(memory), workers + 1}));
}

Page::~Page() { munmap(lines_.data(), lines_.size_bytes()); }

void Page::Disconnect() {
  std::ignore = mmap(lines_.data(), lines_.size_bytes(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

}  // namespace treadle::wire
