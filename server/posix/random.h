#pragma once

#include <cstddef>
#include <string>

namespace treadle::posix {

// `bytes` bytes from the kernel's secure generator, in hexadecimal. At most 256.
std::string RandomHex(size_t bytes);

}  // namespace treadle::posix
