// A Run as bytes: its arrays as they lie in memory, and one pickle of its Python objects. They are
// read on the machine that wrote them, or one like it. Both directions throw Python's errors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

// `what` completes "cannot pickle ...".
std::string Serialize(const Run& run, std::string_view what);
Run Deserialize(std::string_view bytes);

void AppendPickle(py::handle value, std::string_view what, std::string& out);
py::object LoadPickle(std::string_view bytes);

// Call these two detached. The first appends one zstd frame to `out`. The second takes one off
// `frames`, and gives nothing if it is damaged.
void AppendFrame(std::string_view bytes, std::string& out);
std::optional<std::string> TakeFrame(std::string_view& frames);

template <typename T>
std::string_view BytesOf(const std::vector<T>& array) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T)};
}

template <typename T>
std::vector<T> ArrayOf(std::string_view bytes) {
  std::vector<T> array(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(array.data()), array.size() * sizeof(T));
  return array;
}

}  // namespace treadle::engine
