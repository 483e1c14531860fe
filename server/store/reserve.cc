#include "server/store/reserve.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace treadle::store {

Reserve::Reserve(const std::filesystem::path& path, uint64_t full_size)
    : full_size_(full_size),
      file_(posix::Open(path, O_WRONLY | O_CREAT | O_TRUNC).value_or(posix::Fd())) {
  Refill();
}

bool Reserve::Release(uint64_t keep) {
  if (size_ <= keep) return false;
  // In steps, since whoever has filled the disk may take what is left over.
  size_ -= std::min(size_ - keep, full_size_ / 16);
  return ftruncate(file_.get(), static_cast<off_t>(size_)) == 0;
}

void Reserve::Refill() {
  if (size_ == full_size_) return;
  if (posix_fallocate(file_.get(), 0, static_cast<off_t>(full_size_)) == 0) size_ = full_size_;
  // A failure may have left a part of it.
  if (ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) size_ = 0;
}

}  // namespace treadle::store
