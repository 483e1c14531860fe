// One map task's runs on disk, in frames that zstd has compressed one by one.
//
//   frames and batches of values, in any order | an Extent for each frame | the number of bits
//
// The first 2^bits frames hold the plain keys, by that many low bits of their hashes. As many more
// hold the general ones, by hashes that mean nothing to another process. A key with many values has
// them in batches of their own, so frames are about equally large, and those need not all be
// loaded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/engine/core/job.h"
#include "server/engine/mapreduce/runs.h"

namespace treadle::engine {

// Raise it with any change to this layout, to Run's, to packed.h, or to the cutting of chunks.
inline constexpr uint32_t kCheckpointFormat = 2;

// The keys of one side whose hashes end in these bits, of which there are at least
// kLeastPartitionBits.
struct Bucket {
  bool Has(uint64_t hash) const { return (hash & ((uint64_t{1} << bits) - 1)) == number; }

  Side side = Side::kPlain;
  uint64_t number = 0;
  int bits = kLeastPartitionBits;
};

// The pickle of one of a key's batches of values.
py::bytearray ReadPickledFrame(const std::string& path, uint64_t offset, uint64_t size);

// All methods throw Python's errors. Any tasks may call the const ones at once.
class RunFile {
 public:
  // Into the job's scratch folder, where it lasts as long as this object. It leaves `runs` as
  // they are. `weight` is the bytes that a value takes, on average. Null if the job stops
  // meanwhile.
  static std::shared_ptr<RunFile> Write(const Job& job, Runs& runs, double weight);
  // One that another attempt, or another member, has written.
  static std::shared_ptr<RunFile> Open(const std::filesystem::path& path);
  ~RunFile();

  // Makes it a blob, which is then the daemon's to remove. Returns its id.
  std::string Keep(const Job& job);

  // Leaves it in place for the job's other members, and returns its path; but only once.
  std::optional<std::filesystem::path> Publish();

  // Whether this process wrote it, in this attempt.
  bool is_own() const { return is_own_; }
  // The memory that merging all those keys at once would take. Zero if there are none.
  uint64_t Weight(Side side) const;
  // Roughly, if the file has fewer bits than the bucket.
  uint64_t ValuesIn(const Bucket& bucket) const;
  // The general keys of a file that is not our own can be asked for only by the least bits.
  std::vector<Run> Load(const Bucket& bucket) const;

 private:
  struct Extent {
    uint64_t offset = 0;
    uint64_t size = 0;  // Zero if it has no keys.
    uint64_t weight = 0;
    uint64_t values = 0;
  };
  class Writer;

  RunFile(std::filesystem::path path, bool is_own)
      : path_(std::move(path)), is_own_(is_own), temporary_(is_own) {}
  std::span<const Extent> FramesOf(Side side) const;
  Run Load(const Extent& frame) const;

  std::filesystem::path path_;
  const bool is_own_;
  bool temporary_;
  bool is_published_ = false;
  int bits_ = kLeastPartitionBits;
  std::vector<Extent> frames_;
};

}  // namespace treadle::engine
