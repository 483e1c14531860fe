#include "server/engine/activity/trail.h"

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

thread_local Trail* current_trail = nullptr;

int64_t ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

}  // namespace

Trail::Trail(wire::Page::Header& header) : header_(header), thread_(gettid()) {
  current_trail = this;
}

Trail::~Trail() { current_trail = nullptr; }

void Trail::Sit(wire::Page::Slot& slot) {
  slot_ = &slot;
  slot.thread.store(thread_, std::memory_order_relaxed);
  slot.process.store(process_, std::memory_order_relaxed);
}

void Trail::Mark(const Doing& doing) {
  if (std::exchange(doing_, doing) != doing) Write();
}

void Trail::Write() {
  if (header_.unrecorded != 0) return;
  wire::Mark mark{.job = doing_.job,
                  .phase = static_cast<uint8_t>(doing_.phase),
                  .cause = static_cast<uint8_t>(doing_.cause)};
  mark.time = ReadClock(CLOCK_MONOTONIC);
  mark.cpu = mark.time - off_core_ns_;
  if (mark.time - cpu_read_at_ > kCpuClockRestNs || cpu_clock_ != CLOCK_THREAD_CPUTIME_ID) {
    mark.cpu = ReadClock(cpu_clock_);
    cpu_read_at_ = mark.time = ReadClock(CLOCK_MONOTONIC);
  }
  // The clocks cannot tell a nap from having been pushed off the core.
  const int64_t off_core = mark.time - mark.cpu;
  if (off_core - std::exchange(off_core_ns_, off_core) > kShortestNapNs &&
      cpu_clock_ == CLOCK_THREAD_CPUTIME_ID) {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    mark.napped = static_cast<uint8_t>(std::exchange(naps_, usage.ru_nvcsw) != usage.ru_nvcsw);
  }
  const uint64_t number = slot_->marks_written.load(std::memory_order_relaxed);
  slot_->marks[number % wire::Page::Slot::kMarks] = mark;
  slot_->marks_written.store(number + 1, std::memory_order_release);
}

void Trail::SetPhase(v1::Phase phase) {
  if (current_trail != nullptr) current_trail->Begin(current_trail->doing_.job, phase);
}

void Trail::SetCollecting(bool collecting) {
  if (current_trail == nullptr) return;
  Doing doing = current_trail->doing_;
  doing.cause = collecting ? v1::CAUSE_COLLECTION : v1::CAUSE_UNSPECIFIED;
  current_trail->Mark(doing);
}

void Trail::Follow(int process) {
  if (current_trail == nullptr) return;
  current_trail->Write();
  clock_getcpuclockid(process, &current_trail->cpu_clock_);
  current_trail->slot_->process = current_trail->process_ = process;
  current_trail->Write();
}

Trail::Aside::Aside(v1::Phase phase) {
  if (current_trail == nullptr) return;
  before_ = current_trail->doing_.phase;
  const bool sleeping = phase == v1::PHASE_UNSPECIFIED;
  current_trail->Mark({.job = current_trail->doing_.job,
                       .phase = sleeping ? before_ : phase,
                       .cause = sleeping ? v1::CAUSE_SLEEP : v1::CAUSE_UNSPECIFIED});
}

Trail::Aside::~Aside() { SetPhase(before_); }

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
