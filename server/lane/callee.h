// An engine's end of a lane. It trusts nothing that the client writes, and never waits for it. Not
// thread-safe. Any method may throw ProtocolError, or a system_error, after which the lane is of no
// use.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "server/lane/function_file.h"
#include "server/lane/layout.h"
#include "server/lane/pipe.h"

namespace treadle::lane {

struct Work {
  Envelope envelope;
  Body arguments;
  std::shared_ptr<const Body> function;
};

class Callee {
 public:
  explicit Callee(Ends ends);

  // There is none while replies are held up, so a client that does not read gets no more done.
  bool HasWork() const { return held_up_.empty() && !own_.has_left && tasks_.ring().HasMessage(); }
  bool TryTake(Work& work);
  // Has the client wake it at its next task. Returns false if there is work already.
  bool RequestWakeUp();
  void CancelWakeUp() { ClearFlag(own_.asleep); }
  bool wants_wake_up() const { return own_.asleep != 0; }

  // These are about all the members together.
  // It changes whenever a task is taken.
  uint64_t progress() const { return tasks_.ring().cursor(); }
  double mean_seconds() const { return layout_.mean_seconds.load(std::memory_order_relaxed); }
  // Returns whether this member is the leader, having become that if there was none.
  bool TryLead();
  void StopLeading() { Resign(layout_.leader, id_); }
  bool IsLedByAnother() const;
  // While the leader spins, the client wakes nobody for the next task. Unset it before TryTake().
  void SetSpinning(bool spinning);

  // Output is dropped once a few megabytes are held up.
  void Reply(const Envelope& envelope, Body body);
  bool held_up() const { return !held_up_.empty(); }
  void SetSpin(int64_t nanoseconds);
  int client_core() const { return layout_.client_core; }

  // Call Listen() when this is readable. It appends the tasks to cancel, and returns false once the
  // client has hung up.
  int descriptor() const { return ends_.control.get(); }
  bool Listen(std::vector<uint64_t>& cancelled);
  void HangUp();

 private:
  bool TryClaim(Work& work, bool is_withdrawn);
  void AskForMore();
  void SendHeldUp();
  void WakeClient();

  Ends ends_;
  const Mapping memory_;
  const Mapping own_memory_;
  Layout& layout_;
  MemberLayout& own_;
  const MemberId id_;
  Receiver tasks_;
  Sender replies_;
  FunctionReader functions_;
  std::deque<std::pair<Envelope, Body>> held_up_;
  size_t held_up_bytes_ = 0;
};

}  // namespace treadle::lane
