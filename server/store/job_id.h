// The ids that clients see, such as "9c41e07b-12": a random nonce, then the job's number.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace treadle::store {

struct PublicId {
  uint32_t nonce = 0;
  uint64_t job = 0;

  // Accepts exactly what ToString() gives.
  static std::optional<PublicId> Parse(std::string_view text);
  std::string ToString() const;
  // That of a later call in the same series.
  PublicId Plus(uint64_t calls) const { return {.nonce = nonce, .job = job + calls}; }
};

}  // namespace treadle::store
