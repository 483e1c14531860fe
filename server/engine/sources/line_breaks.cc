#include "server/engine/sources/line_breaks.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace treadle::engine {
namespace {

// Sixteen bytes that the compiler treats with one instruction, on any processor that has such.
using Lanes = uint8_t __attribute__((vector_size(16)));

Lanes LoadLanes(const char* bytes) {
  Lanes lanes;
  std::memcpy(&lanes, bytes, sizeof(lanes));
  return lanes;
}

constexpr size_t kWindow = 64;

// A bit for each CR or LF among the first kWindow bytes.
uint64_t BreaksIn(std::string_view text) {
  uint64_t breaks = 0;
  size_t at = 0;
#ifdef __SSE2__
  for (; at < kWindow && at + sizeof(Lanes) <= text.size(); at += sizeof(Lanes)) {
    const Lanes here = LoadLanes(&text[at]);
    const auto found = std::bit_cast<__m128i>((here == '\n') | (here == '\r'));
    breaks |= static_cast<uint64_t>(_mm_movemask_epi8(found)) << at;
  }
#endif
  for (; at < std::min(kWindow, text.size()); ++at) {
    breaks |= static_cast<uint64_t>(text[at] == '\n' || text[at] == '\r') << at;
  }
  return breaks;
}

// Most lines are too short to repay a call of memchr each.
template <typename Visit>
void ForEachLine(std::string_view text, const Visit& visit) {
  size_t start = 0;
  for (size_t window = 0; window < text.size(); window += kWindow) {
    for (uint64_t breaks = BreaksIn(text.substr(window)); breaks != 0; breaks &= breaks - 1) {
      const size_t end = window + std::countr_zero(breaks);
      if (end < start) continue;  // The LF of a CRLF.
      visit(std::string_view(&text[start], end - start));
      start = end + (text[end] == '\r' && text.substr(end + 1).starts_with('\n') ? 2 : 1);
    }
  }
  if (start < text.size()) visit(text.substr(start));
}

}  // namespace

size_t CountLines(std::string_view text) {
  if (text.empty()) return 0;
  // The last byte ends a line whatever it is. Each of the others has a next one to look at.
  const size_t last = text.size() - 1;
  size_t lines = 1;
  size_t at = 0;
  while (last - at >= sizeof(Lanes)) {
    Lanes endings{};
    // No lane may count past what a byte holds.
    const size_t steps = std::min<size_t>((last - at) / sizeof(Lanes), UINT8_MAX);
    for (size_t body = 0; body < steps; ++body, at += sizeof(Lanes)) {
      const Lanes here = LoadLanes(&text[at]);
      const Lanes next = LoadLanes(&text[at + 1]);
      // A comparison that holds gives -1.
      endings -= (here == '\n') | ((here == '\r') & (next != '\n'));
    }
    for (size_t lane = 0; lane < sizeof(Lanes); ++lane) lines += endings[lane];
  }
  for (; at < last; ++at) {
    lines += text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n') ? 1 : 0;
  }
  return lines;
}

LineCount CountLines(std::string_view text, std::string_view filler) {
  std::array<bool, 256> fills{};
  for (const unsigned char byte : filler) fills.at(byte) = true;
  LineCount count;
  ForEachLine(text, [&](std::string_view line) {
    ++count.all;
    count.blank += std::ranges::all_of(line, [&](unsigned char it) { return fills[it]; }) ? 1 : 0;
  });
  return count;
}

bool IsAscii(std::string_view text) {
  Lanes seen{};
  for (; text.size() >= sizeof(Lanes); text.remove_prefix(sizeof(Lanes))) {
    seen |= LoadLanes(text.data());
  }
  uint8_t bits = 0;
  for (size_t lane = 0; lane < sizeof(Lanes); ++lane) bits |= seen[lane];
  for (const uint8_t byte : text) bits |= byte;
  return bits < 0x80;
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  lines.reserve(CountLines(text));
  ForEachLine(text, [&](std::string_view line) { lines.push_back(line); });
  return lines;
}

}  // namespace treadle::engine
