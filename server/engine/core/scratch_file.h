// Files that a job needs only while it runs. They are written on credit, and have names in the
// job's scratch folder, since the daemon counts what it finds there.
//
//   ScratchFile file(job);
//   const uint64_t offset = file.Append(bytes);
//   file.Read(offset, bytes.size());
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "server/engine/core/job.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

// All of these throw Python's errors.

// One that is not in use. Its name would also do for a blob.
std::filesystem::path NewScratchPath(const Job& job);
// Makes the file if need be. It waits for room in the store, or the job's end.
void WriteAt(const Job& job, const std::filesystem::path& path, uint64_t offset,
             std::string_view bytes);

// It holds no descriptor. Any thread that is attached to Python may call any method.
class ScratchFile {
 public:
  explicit ScratchFile(const Job& job)
      : job_(job.weak_from_this()),
        path_(NewScratchPath(job)),
        is_shared_(job.claims() != nullptr) {}
  ~ScratchFile() { Remove(); }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  // Returns the offset of the bytes.
  uint64_t Append(std::string_view bytes);
  py::bytes Read(uint64_t offset, uint64_t size) const;
  void Remove();
  const std::filesystem::path& path() const { return path_; }

 private:
  const std::weak_ptr<const Job> job_;  // The job may hold this file.
  const std::filesystem::path path_;
  const bool is_shared_;  // Other members of the job may read it.
  std::atomic<uint64_t> size_ = 0;
};

}  // namespace treadle::engine
