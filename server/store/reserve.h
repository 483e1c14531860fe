// A file that holds disk space, so that a full disk still has room for the commits that free some.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>

#include "server/posix/fd.h"

namespace treadle::store {

// One thread at a time, but for size().
class Reserve {
 public:
  // It starts as large as the disk allows.
  Reserve(const std::filesystem::path& path, uint64_t full_size);

  // Gives a part back to the disk. Returns false if no more than `keep` bytes were left.
  bool Release(uint64_t keep);
  // Takes back all that it has released, if the disk has that.
  void Refill();

  uint64_t size() const { return size_; }
  uint64_t full_size() const { return full_size_; }

 private:
  const uint64_t full_size_;
  posix::Fd file_;
  std::atomic<uint64_t> size_ = 0;
};

}  // namespace treadle::store
