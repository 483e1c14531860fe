#include "server/engine/core/span_writer.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <utility>

namespace treadle::engine {
namespace {

// No thread leaves its core and gets it back in less.
constexpr int64_t kShortestNapNs = 2000;
// Reading the CPU clock takes a system call, and a short job would make three. So for this long the
// thread is taken to have stayed on its core. The timeline shows no shorter wait in any case.
constexpr int64_t kCpuClockRestNs = 50'000;

thread_local SpanWriter* current_writer = nullptr;

int64_t ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

}  // namespace

SpanWriter::SpanWriter(wire::Page::Header& header) : header_(header), thread_(gettid()) {
  current_writer = this;
}

SpanWriter::~SpanWriter() { current_writer = nullptr; }

void SpanWriter::SetSlot(wire::Page::Slot& slot) {
  slot_ = &slot;
  slot.thread.store(thread_, std::memory_order_relaxed);
}

void SpanWriter::Mark(const Activity& activity) {
  if (std::exchange(activity_, activity) != activity) Write();
}

void SpanWriter::Write() {
  if (header_.unrecorded != 0) return;
  wire::Mark mark{.job = activity_.job,
                  .phase = static_cast<uint8_t>(activity_.phase),
                  .cause = static_cast<uint8_t>(activity_.cause)};
  mark.time = ReadClock(CLOCK_MONOTONIC);
  mark.cpu = mark.time - off_core_ns_;
  if (mark.time - cpu_read_at_ > kCpuClockRestNs) {
    mark.cpu = ReadClock(CLOCK_THREAD_CPUTIME_ID);
    cpu_read_at_ = mark.time = ReadClock(CLOCK_MONOTONIC);
  }
  // The clocks cannot tell a nap from having been pushed off the core.
  const int64_t off_core = mark.time - mark.cpu;
  if (off_core - std::exchange(off_core_ns_, off_core) > kShortestNapNs) {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    mark.napped = static_cast<uint8_t>(std::exchange(naps_, usage.ru_nvcsw) != usage.ru_nvcsw);
  }
  const uint64_t number = slot_->marks_written.load(std::memory_order_relaxed);
  slot_->marks[number % wire::Page::Slot::kMarks] = mark;
  slot_->marks_written.store(number + 1, std::memory_order_release);
}

void SpanWriter::SetPhase(v1::Phase phase) {
  if (current_writer != nullptr) current_writer->Begin(current_writer->activity_.job, phase);
}

void SpanWriter::SetCollecting(bool collecting) {
  if (current_writer == nullptr) return;
  Activity activity = current_writer->activity_;
  activity.cause = collecting ? v1::CAUSE_COLLECTION : v1::CAUSE_UNSPECIFIED;
  current_writer->Mark(activity);
}

SpanWriter::ScopedPhase::ScopedPhase(v1::Phase phase) {
  if (current_writer == nullptr) return;
  before_ = current_writer->activity_.phase;
  const bool sleeping = phase == v1::PHASE_UNSPECIFIED;
  current_writer->Mark({.job = current_writer->activity_.job,
                        .phase = sleeping ? before_ : phase,
                        .cause = sleeping ? v1::CAUSE_SLEEP : v1::CAUSE_UNSPECIFIED});
}

SpanWriter::ScopedPhase::~ScopedPhase() { SetPhase(before_); }

// The GIL's mutex and conditions are part of the main interpreter, which is part of _PyRuntime. A
// thread that waits for any other of Python's locks does so on a semaphore of its own.
void PublishGil(wire::Page::Header& header) {
  const void* runtime = dlsym(RTLD_DEFAULT, "_PyRuntime");
  Dl_info info{};
  void* symbol = nullptr;
  if (dladdr1(runtime, &info, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return;
  header.gil_first = reinterpret_cast<uintptr_t>(runtime);
  header.gil_end = header.gil_first + static_cast<const ElfW(Sym)*>(symbol)->st_size;
}

}  // namespace treadle::engine
