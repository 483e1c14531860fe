#include "server/engine/mapreduce/run_file.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "absl/status/status_macros.h"
#include "server/engine/core/memory_watch.h"
#include "server/engine/core/payloads.h"
#include "server/engine/core/scratch_file.h"
#include "server/engine/mapreduce/run_format.h"
#include "server/posix/fd.h"

namespace treadle::engine {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kFrameBytes = uint64_t{128} << 10;
constexpr int kMaxBits = 14;
// A key's values get batches of their own past the first of these, each of about the second.
constexpr double kInlineBytes = 32 << 10;
constexpr double kBatchBytes = 1 << 20;

std::string ReadRange(const fs::path& path, uint64_t offset, uint64_t size, bool decompress) {
  std::string bytes(size, '\0');
  RaiseIfError([&]() -> absl::Status {
    const py::gil_scoped_release detached;
    ABSL_RETURN_IF_ERROR(posix::ReadFileAt(path, offset, bytes));
    if (!decompress) return absl::OkStatus();
    std::string_view frame = bytes;
    std::optional<std::string> plain = TakeFrame(frame);
    if (!plain) return absl::DataLossError("the spill file " + path.native() + " is damaged");
    bytes = *std::move(plain);
    return absl::OkStatus();
  }());
  return bytes;
}

uint64_t HashOf(Run& run, const Group& group) {
  return run.keys.empty() ? HashKey(group.key()) : run.GeneralKeyOf(group).hash;
}

}  // namespace

py::bytearray ReadPickledFrame(const std::string& path, uint64_t offset, uint64_t size) {
  return py::bytearray(ReadRange(path, offset, size, /*decompress=*/true));
}

class RunFile::Writer {
 public:
  Writer(const Job& job, fs::path path, double weight)
      : job_(job),
        path_(std::move(path)),
        weight_(weight + sizeof(Run::Value)),
        memory_(job.engine().config.memory_limit()) {
    memory_.Reset();
  }

  uint64_t WeightOf(const Run& run) const {
    // The merge lists and indexes each group, which takes about as much again.
    return (2 * run.groups.size() * sizeof(uint64_t)) + (run.sums.size() * sizeof(Run::Sum)) +
           run.packed.size() +
           static_cast<uint64_t>(static_cast<double>(run.values.size() + run.keys.size()) *
                                 weight_);
  }

  void Copy(Run& from, const Group& group, bool collects, Run& frame) {
    Group& copy = frame.CopyBare(from, group);
    listed_.clear();
    from.ListValues(group, listed_);
    double weight = 0;
    for (const Run::Value* value : listed_) weight += LoadedWeight(from, *value);
    if (!collects || weight < kInlineBytes) {
      for (const Run::Value* value : listed_) frame.CopyValue(copy, from, *value);
      return;
    }
    for (std::span rest(listed_); !rest.empty();) {
      if (rest.front()->stored() != 0) {  // It has been through Shuffle::Rehash().
        frame.AddValue(copy, *rest.front());
      } else {
        frame.AddValue(copy, WriteBatch(from, rest));
      }
      rest = rest.subspan(rest.front()->stored() != 0 ? 1 : frame.values.back().stored());
    }
  }

  Extent WriteFrame(const Run& frame) {
    if (frame.groups.empty()) return {};
    Extent extent = Compress(Serialize(frame, "a key or a value, to spill it"));
    extent.weight = WeightOf(frame);
    for (const Run::Value& value : frame.values) extent.values += std::max(value.stored(), 1U);
    return extent;
  }

  void Append(std::string_view bytes) {
    WriteAt(job_, path_, size_, bytes);
    size_ += bytes.size();
  }

 private:
  // What it takes as an object in a list.
  double LoadedWeight(const Run& run, const Run::Value& value) const {
    constexpr double kObjectHeader = 48;
    return value.object ? weight_ : kObjectHeader + static_cast<double>(run.PackedOf(value).size());
  }

  // Of the first few `values`. Other map tasks' values come between those with different stamps.
  Run::Value WriteBatch(const Run& run, std::span<Run::Value* const> values) {
    const Stamp stamp = values.front()->stamp;
    py::list objects;
    double weight = 0;
    for (const Run::Value* value : values) {
      if (value->stamp != stamp || value->stored() != 0 || weight >= kBatchBytes) break;
      objects.append(run.ObjectOf(*value));
      weight += LoadedWeight(run, *value);
    }
    std::string pickle;
    AppendPickle(objects, "a value, to spill it", pickle);
    const Extent batch = Compress(pickle);
    return {.object = py::make_tuple(batch.offset, batch.size, objects.size(),
                                     static_cast<uint64_t>(weight)),
            .stamp = stamp,
            .detail = static_cast<uint32_t>(objects.size())};
  }

  Extent Compress(std::string_view bytes) {
    buffer_.clear();
    if (const py::gil_scoped_release detached; true) AppendFrame(bytes, buffer_);
    const Extent extent{.offset = size_, .size = buffer_.size()};
    Append(buffer_);
    memory_.CollectIfTight();
    return extent;
  }

  const Job& job_;
  const fs::path path_;
  const double weight_;
  MemoryWatch memory_;
  uint64_t size_ = 0;
  std::string buffer_;
  std::vector<Run::Value*> listed_;
};

std::shared_ptr<RunFile> RunFile::Write(const Job& job, Runs& runs, double weight) {
  std::shared_ptr<RunFile> file(new RunFile(NewScratchPath(job), /*is_own=*/true));
  Writer writer(job, file->path_, weight);
  uint64_t total = 0;
  for (const Run& run : runs.plain) total += writer.WeightOf(run);
  for (const Run& run : runs.general) total += writer.WeightOf(run);
  file->bits_ = std::clamp<int>(std::bit_width(total / (2 * kFrameBytes)), runs.bits, kMaxBits);
  const size_t each_side = size_t{1} << file->bits_;
  file->frames_.resize(2 * each_side);

  std::vector<Run> frames(each_side / runs.partitions());
  for (const Side side : {Side::kPlain, Side::kGeneral}) {
    for (size_t partition = 0; partition < runs.partitions(); ++partition) {
      if (job.context().Done()) return nullptr;
      Run& run = runs.Of(side).at(partition);
      run.ForEachGroup([&](const Group& group) {
        const size_t frame = (HashOf(run, group) >> runs.bits) & (frames.size() - 1);
        writer.Copy(run, group, runs.collects, frames[frame]);
      });
      size_t number = (side == Side::kPlain ? 0 : each_side) + partition;
      for (Run& frame : frames) {
        file->frames_[std::exchange(number, number + runs.partitions())] = writer.WriteFrame(frame);
        frame.Clear();
      }
    }
  }
  writer.Append(BytesOf(file->frames_));
  writer.Append(std::string(1, static_cast<char>(file->bits_)));
  return file;
}

std::shared_ptr<RunFile> RunFile::Open(const fs::path& path) {
  std::shared_ptr<RunFile> file(new RunFile(path, /*is_own=*/false));
  const uint64_t end = fs::file_size(file->path_) - 1;
  const auto bits = static_cast<uint8_t>(ReadRange(file->path_, end, 1, /*decompress=*/false)[0]);
  file->bits_ = std::clamp<int>(bits, kLeastPartitionBits, kMaxBits);
  const uint64_t size = (2 * sizeof(Extent)) << file->bits_;
  file->frames_ = ArrayOf<Extent>(ReadRange(file->path_, end - size, size, /*decompress=*/false));
  return file;
}

RunFile::~RunFile() {
  if (temporary_) unlink(path_.c_str());
}

std::string RunFile::Keep(const Job& job) {
  const fs::path blob = job.engine().BlobPath(path_.filename().native());
  fs::rename(path_, blob);
  path_ = blob;
  temporary_ = false;
  return blob.filename();
}

std::optional<fs::path> RunFile::Publish() {
  if (!is_own_ || std::exchange(is_published_, true)) return std::nullopt;
  temporary_ = false;
  return path_;
}

std::span<const RunFile::Extent> RunFile::FramesOf(Side side) const {
  const size_t half = frames_.size() / 2;
  return std::span(frames_).subspan(side == Side::kPlain ? 0 : half, half);
}

uint64_t RunFile::Weight(Side side) const {
  uint64_t weight = 0;
  for (const Extent& frame : FramesOf(side)) weight += frame.weight;
  return weight;
}

uint64_t RunFile::ValuesIn(const Bucket& bucket) const {
  const std::span frames = FramesOf(bucket.side);
  uint64_t values = 0;
  for (size_t i = bucket.number % frames.size(); i < frames.size(); i += size_t{1} << bucket.bits) {
    values += frames[i].values;
  }
  return values;
}

Run RunFile::Load(const Extent& frame) const {
  if (frame.size == 0) return {};
  Run run = Deserialize(ReadRange(path_, frame.offset, frame.size, /*decompress=*/true));
  for (Run::Value& value : run.values) {
    // One that has been through Shuffle::Rehash() names its file already.
    if (value.stored() == 0 || !PyTuple_CheckExact(value.object.ptr())) continue;
    value.object = kSpilled.Call("StoredBatch", py::bytes(path_.native()), *value.object);
  }
  return run;
}

std::vector<Run> RunFile::Load(const Bucket& bucket) const {
  const std::span frames = FramesOf(bucket.side);
  std::vector<Run> runs;
  if (bucket.bits <= bits_) {
    for (size_t i = bucket.number; i < frames.size(); i += size_t{1} << bucket.bits) {
      if (frames[i].size != 0) runs.push_back(Load(frames[i]));
    }
    return runs;
  }
  Run frame = Load(frames[bucket.number % frames.size()]);
  Run& part = runs.emplace_back();
  frame.ForEachGroup([&](const Group& group) {
    if (bucket.Has(HashOf(frame, group))) part.Copy(frame, group);
  });
  return runs;
}

}  // namespace treadle::engine
