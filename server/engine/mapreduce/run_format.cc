#include "server/engine/mapreduce/run_format.h"

#include <zstd.h>

#include <memory>

#include "server/engine/mapreduce/packed.h"

namespace treadle::engine {
namespace {

constexpr int kCompressionLevel = -1;

// A Run::Value without its object.
struct BareValue {
  Stamp stamp = 0;
  uint32_t previous = 0;
  uint32_t detail = 0;
  uint64_t has_object = 0;
};

// A Run::Sum without its floats.
struct Carry {
  __int128 integer = 0;
  __int128 decimals = 0;
  int64_t places = 0;
  uint64_t floats = 0;
};

void AddSection(std::string_view section, std::string& out) {
  const uint64_t size = section.size();
  out.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(section);
}

std::string_view TakeSection(std::string_view& bytes) {
  const auto size = PackedReader(bytes.data()).Read<uint64_t>();
  const std::string_view section = bytes.substr(sizeof(size), size);
  bytes.remove_prefix(sizeof(size) + section.size());
  return section;
}

}  // namespace

std::string Serialize(const Run& run, std::string_view what) {
  std::vector<Carry> carries;
  std::vector<double> floats;
  for (const Run::Sum& sum : run.sums) {
    carries.push_back({.integer = sum.carry,
                       .decimals = sum.decimals,
                       .places = sum.places,
                       .floats = sum.floats.parts().size()});
    floats.insert(floats.end(), sum.floats.parts().begin(), sum.floats.parts().end());
  }
  std::vector<BareValue> links;
  py::list objects;  // The values, and then the general keys.
  for (const Run::Value& value : run.values) {
    links.push_back({.stamp = value.stamp,
                     .previous = value.previous,
                     .detail = value.detail,
                     .has_object = value.object ? 1U : 0U});
    if (value.object) objects.append(value.object);
  }
  for (const GeneralKey& key : run.keys) objects.append(key.first);

  std::string out;
  for (const std::string_view section : {BytesOf(carries), BytesOf(floats), BytesOf(links),
                                         BytesOf(run.groups), std::string_view(run.packed)}) {
    AddSection(section, out);
  }
  if (!objects.empty()) AppendPickle(objects, what, out);
  return out;
}

Run Deserialize(std::string_view bytes) {
  const auto carries = ArrayOf<Carry>(TakeSection(bytes));
  const auto floats = ArrayOf<double>(TakeSection(bytes));
  const auto links = ArrayOf<BareValue>(TakeSection(bytes));
  Run run{.groups = ArrayOf<uint64_t>(TakeSection(bytes))};
  run.packed = TakeSection(bytes);
  auto next_float = floats.begin();
  for (const Carry& carry : carries) {
    Run::Sum& sum = run.sums.emplace_back(carry.integer, carry.decimals, carry.places);
    for (uint64_t i = 0; i < carry.floats; ++i) sum.floats.Add(*next_float++);
  }
  const py::list objects = bytes.empty() ? py::list() : py::list(LoadPickle(bytes));
  size_t next = 0;
  run.values.reserve(links.size());
  for (const auto& [stamp, previous, detail, has_object] : links) {
    run.values.push_back(
        {has_object != 0 ? py::object(objects[next++]) : py::object(), stamp, previous, detail});
  }
  while (next < objects.size()) run.keys.push_back(GeneralKey::Of(objects[next++]));
  return run;
}

void AppendPickle(py::handle value, std::string_view what, std::string& out) {
  const py::bytearray pickle = kSpilled.Call("dump_spilled", value, what);
  out.append(PyByteArray_AS_STRING(pickle.ptr()), pickle.size());
}

py::object LoadPickle(std::string_view bytes) {
  return kSpilled.Call("load_spilled", py::bytearray(bytes.data(), bytes.size()));
}

void AppendFrame(std::string_view bytes, std::string& out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> kContext(
      ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_compressionLevel, kCompressionLevel);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_checksumFlag, 1);
  const size_t room = ZSTD_compressBound(bytes.size());
  const auto frame = std::make_unique_for_overwrite<char[]>(room);
  const size_t size = ZSTD_compress2(kContext.get(), frame.get(), room, bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();
  out.append(frame.get(), size);
}

std::optional<std::string> TakeFrame(std::string_view& frames) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> kContext(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  const size_t size = ZSTD_findFrameCompressedSize(frames.data(), frames.size());
  const uint64_t wanted = ZSTD_getFrameContentSize(frames.data(), frames.size());
  if (ZSTD_isError(size) != 0 || wanted >= ZSTD_CONTENTSIZE_ERROR) return std::nullopt;
  std::string plain(wanted, '\0');
  if (ZSTD_decompressDCtx(kContext.get(), plain.data(), wanted, frames.data(), size) != wanted) {
    return std::nullopt;
  }
  frames.remove_prefix(size);
  return plain;
}

}  // namespace treadle::engine
