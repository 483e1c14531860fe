#include "server/engine/core/shared_stage.h"

#include <thread>

#include "server/engine/core/worker.h"

namespace treadle::engine {
namespace {

constexpr uint64_t kMostPiecesAtOnce = 16;
// How soon a waiting member notices that its job is being stopped.
constexpr std::chrono::milliseconds kStopInterval(20);

// It holds no worker meanwhile.
void AwaitOtherMembers(Job& job) {
  std::thread([&job, resume = job.Hold()] {
    try {
      while (job.claims()->Check() == ClaimLog::Status::kWaiting && !job.context().Done()) {
        job.claims()->AwaitChange(kStopInterval);
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next stage meets it too.
    }
    resume([](Worker&) { return Turn::Done(); });
  }).detach();
}

void CheckNext(Job& job, const std::function<void()>& work, const std::function<void()>& complete) {
  job.Next([&job, work, complete] {
    const ClaimLog::Status status = job.claims()->Check();
    if (status == ClaimLog::Status::kComplete) return complete();
    CheckNext(job, work, complete);
    status == ClaimLog::Status::kHasWork ? work() : AwaitOtherMembers(job);
  });
}

class PieceTask {
 public:
  PieceTask(Job& job, std::shared_ptr<SharedPieces> pieces)
      : job_(job), pieces_(std::move(pieces)) {}

  Turn operator()(Worker& worker) {
    while (!job_.context().Done() && (own_.size() > 0 || Claim())) {
      const bool is_between_pieces = pieces_->advance(own_.first);
      if (is_between_pieces) ++own_.first;
      is_to_yield_ |= worker.ShouldYield();
      if (!is_to_yield_ || (!is_between_pieces && MustSettleToYield(job_))) continue;
      is_to_yield_ = false;
      if (is_between_pieces) {
        if (own_.size() > 0) job_.claims()->GiveBack(std::exchange(own_, {}));
        Settle(job_, pieces_->output);
      }
      return Turn::Yield();
    }
    Settle(job_, pieces_->output);
    return Turn::Done();
  }

 private:
  bool Claim() {
    const uint64_t members = job_.attempt().member().count();
    const std::optional<Range> claimed = job_.claims()->Claim([&](const RangeSet& left) {
      return left.Front(std::clamp<uint64_t>(left.size() / (4 * members), 1, kMostPiecesAtOnce));
    });
    own_ = claimed.value_or(Range());
    return claimed.has_value();
  }

  Job& job_;
  std::shared_ptr<SharedPieces> pieces_;
  Range own_;
  bool is_to_yield_ = false;
};

}  // namespace

void WorkUntilComplete(Job& job, const std::function<void()>& work,
                       const std::function<void()>& complete) {
  CheckNext(job, work, complete);
  work();
}

void Settle(Job& job, const std::function<std::string()>& output) {
  ClaimLog* claims = job.claims();
  if (claims == nullptr || !claims->HasUnsettledClaims() || job.context().Done()) return;
  claims->Settle(output ? output() : "");
}

bool MustSettleToYield(const Job& job) {
  return job.claims() != nullptr && job.engine().dispatcher.HasWaitingTasks();
}

RangeSet FirstUnits(uint64_t count) {
  RangeSet units;
  units.Add({0, count});
  return units;
}

void ForEachShared(Job& job, SharedPieces pieces) {
  job.claims()->TakeOverUnsettled();
  const auto shared = std::make_shared<SharedPieces>(std::move(pieces));
  WorkUntilComplete(
      job, [&job, shared] { job.Spawn(PieceTask(job, shared)); },
      [&job, shared] { shared->complete(job.claims()->TakeOutputs()); });
}

}  // namespace treadle::engine
