#include "server/wire/page.h"

#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

#include "server/posix/fd.h"

namespace treadle::wire {
namespace {

size_t SizeFor(size_t slots) { return sizeof(Page::Header) + (slots * sizeof(Page::Slot)); }

}  // namespace

absl::StatusOr<std::unique_ptr<Page>> Page::Map(int fd, size_t workers) {
  const size_t slots = (2 * workers) + kSpareCarriers;
  const size_t size = SizeFor(slots);
  if (ftruncate(fd, static_cast<off_t>(size)) != 0) return posix::LastError("ftruncate");
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return posix::LastError("mmap");
  return std::unique_ptr<Page>(new Page(static_cast<Header*>(memory), slots));
}

Page::~Page() { munmap(header_, SizeFor(slots_)); }

void Page::Disconnect() {
  std::ignore = mmap(header_, SizeFor(slots_), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

}  // namespace treadle::wire
