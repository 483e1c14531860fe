// For LD_PRELOAD: moves the wall clock by the seconds that the file $CLOCK_OFFSET holds, as eight
// bytes that a test may change at any time.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>

extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* now) noexcept {
  static const auto* const kOffset = static_cast<const volatile int64_t*>(
      mmap(nullptr, sizeof(int64_t), PROT_READ, MAP_SHARED,
           open(secure_getenv("CLOCK_OFFSET"), O_RDONLY | O_CLOEXEC), 0));
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, now));
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += *kOffset;
  return result;
}
