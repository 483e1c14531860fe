#include "server/posix/memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace treadle::posix {

uint64_t PrivateBytes(int64_t process) {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> mapped >> resident >> shared;
  return (resident - std::min(shared, resident)) * getpagesize();
}

}  // namespace treadle::posix
