// The marks by which a worker tells the daemon what it is doing. A mark costs one cheap system
// call, so make one for each chunk or stage, never for each item.
#pragma once

#include <cstdint>
#include <ctime>

#include "server/wire/page.h"
#include "treadle/v1/activity.pb.h"

namespace treadle::engine {

// Only the thread that made it may use it. None of this needs the interpreter.
class SpanWriter {
 public:
  // Becomes the calling thread's, for life.
  explicit SpanWriter(wire::Page::Header& header);
  ~SpanWriter();

  // From now on it writes to this slot. Call it before Begin(), and again after each End().
  void SetSlot(wire::Page::Slot& slot);
  v1::Phase phase() const { return activity_.phase; }
  void Begin(uint64_t job, v1::Phase phase) { Mark({.job = job, .phase = phase}); }
  void End() { Mark({}); }

  // The rest apply to the calling thread's writer, and do nothing on a thread that has none.

  static void SetPhase(v1::Phase phase);

  // Comes at the start and the end of a garbage collection that this thread runs.
  static void SetCollecting(bool collecting);

  // Goes back to what the worker was doing when it ends.
  class ScopedPhase {
   public:
    explicit ScopedPhase(v1::Phase phase);
    // A wait that the job has asked for, as opposed to one for a lock.
    static ScopedPhase Sleep() { return ScopedPhase(v1::PHASE_UNSPECIFIED); }
    ~ScopedPhase();
    ScopedPhase(const ScopedPhase&) = delete;
    ScopedPhase& operator=(const ScopedPhase&) = delete;

   private:
    v1::Phase before_ = v1::PHASE_UNSPECIFIED;
  };

 private:
  struct Activity {
    uint64_t job = 0;
    v1::Phase phase = v1::PHASE_UNSPECIFIED;
    v1::Cause cause = v1::CAUSE_UNSPECIFIED;

    bool operator==(const Activity&) const = default;
  };

  void Mark(const Activity& activity);
  void Write();

  wire::Page::Header& header_;
  wire::Page::Slot* slot_ = nullptr;
  const int64_t thread_;
  Activity activity_;
  int64_t off_core_ns_ = 0;  // The wall clock's lead over the CPU clock, when that was last read.
  int64_t naps_ = 0;
  int64_t cpu_read_at_ = 0;  // By the wall clock.
};

// Tells the daemon how to recognize a wait for the GIL. Call it once that is on.
void PublishGil(wire::Page::Header& header);

}  // namespace treadle::engine
