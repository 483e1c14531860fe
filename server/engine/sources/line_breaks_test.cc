#include "server/engine/sources/line_breaks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>

namespace treadle::engine {
namespace {

TEST(LineBreaksTest, FindsTheLinesThatATextWasMadeOf) {
  constexpr std::array<std::string_view, 3> kEndings{"\n", "\r\n", "\r"};
  for (unsigned seed = 1; seed <= 2000; ++seed) {
    std::minstd_rand random(seed);
    std::vector<std::string> lines(random() % 40);
    std::string text;
    for (std::string& line : lines) {
      line.assign(random() % 2 == 0 ? 0 : random() % 150, 'x');
      std::string_view ending = kEndings.at(random() % kEndings.size());
      // An LF here would join the CR before it.
      if (line.empty() && text.ends_with('\r') && ending == "\n") ending = "\r";
      text.append(line).append(ending);
    }
    if (seed % 2 == 0) text += lines.emplace_back("unended");
    ASSERT_EQ(CountLines(text), lines.size()) << seed;
    ASSERT_TRUE(std::ranges::equal(SplitLines(text), lines)) << seed;
  }
}

TEST(LineBreaksTest, OneHighByteAnywhereIsNotAscii) {
  for (size_t size = 0; size < 50; ++size) {
    const std::string ascii(size, '\x7f');
    ASSERT_TRUE(IsAscii(ascii));
    for (size_t at = 0; at < size; ++at) {
      ASSERT_FALSE(IsAscii(std::string(ascii).replace(at, 1, "\x80"))) << size << " " << at;
    }
  }
}

}  // namespace
}  // namespace treadle::engine
