#include "server/posix/random.h"

#include <unistd.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace treadle::posix {

std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  PCHECK(getentropy(random.data(), bytes) == 0);
  return absl::BytesToHexString(random);
}

}  // namespace treadle::posix
