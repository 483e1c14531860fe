// How much memory a process holds.
#pragma once

#include <cstdint>

namespace treadle::posix {

// What is resident and not shared, which is what the memory limit counts. Zero if it has gone.
uint64_t PrivateBytes(int64_t process);

}  // namespace treadle::posix
