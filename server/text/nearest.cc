#include "server/text/nearest.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace treadle::text {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> Nearest(std::string_view name, std::vector<std::string> known,
                                 size_t count) {
  std::set<std::pair<size_t, std::string>> nearest;
  for (const std::string& each : known) {
    nearest.emplace(EditDistance(name, each), each);
    if (nearest.size() > count) nearest.erase(std::prev(nearest.end()));
  }
  known.clear();
  for (const auto& [distance, each] : nearest) known.push_back(each);
  return known;
}

}  // namespace treadle::text
