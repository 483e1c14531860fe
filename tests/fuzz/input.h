// Deals a fuzzer's bytes out as the choices that a target needs. Once they run out, all are zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(reinterpret_cast<const char*>(data), size) {}

  int Below(int limit) { return static_cast<uint8_t>(Take(1)[0]) % limit; }
  std::string Take(size_t size) {
    std::string taken(rest_.substr(0, size));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string Rest() { return Take(rest_.size()); }

 private:
  std::string_view rest_;
};
