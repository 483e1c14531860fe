// What a process does as it runs out of descriptors.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace treadle::posix {

// How many sixteenths of the limit may be in use for each purpose. The rest is kept for the store
// and the engines.
enum class Use : uint8_t { kClient = 12, kRefusal = 13, kJobOrTransfer = 14 };

// Whether a descriptor that has just been opened may be kept. A new one has the lowest free number,
// so its number says how many are in use.
bool MayKeep(int fd, Use use);
bool MayOpen(Use use);
// Whether the process has all but used them up. It opens none to find out.
bool IsNearLimit();

// RESOURCE_EXHAUSTED, with the limit and how to raise it.
absl::Status NoDescriptorError();

// Runs `work`. If that fails for want of a descriptor, runs it again on a thread with an empty
// table of them. So it must open and close all that it uses, and be safe to repeat.
absl::Status DespiteShortage(absl::FunctionRef<absl::Status()> work);

}  // namespace treadle::posix
