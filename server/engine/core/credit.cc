#include "server/engine/core/credit.h"

#include <algorithm>

#include "server/engine/core/job.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

void Credit::Add(const internal::Credit& credit) {
  MutexLock lock(mutex_);
  if (credit.ticket() == 0) {
    balance_ += credit.bytes();
  } else if (const auto waiter = waiting_.extract(credit.ticket())) {
    waiter.mapped()->TrySend({});
  } else {
    lock.unlock();
    GiveBack(credit.bytes());
  }
}

bool Credit::Take(const Job& job, uint64_t bytes) {
  MutexLock lock(mutex_);
  if (balance_ >= bytes || Worker::Current() == nullptr) {
    balance_ -= std::min(balance_, bytes);
    return true;
  }
  concurrent::Channel<std::monostate> given(1);
  const uint64_t ticket = ++last_ticket_;
  waiting_[ticket] = &given;
  lock.unlock();

  internal::Report report;
  report.mutable_needs_credit()->set_bytes(bytes);
  report.mutable_needs_credit()->set_ticket(ticket);
  job.Send(std::move(report));
  const auto await_answer = [&](concurrent::Deadline deadline) {
    auto answer = given.ReceiveCase();
    auto stop = job.context().DoneCase();
    return concurrent::Select({&answer, &stop}, deadline) != concurrent::kNoCase;
  };
  if (!await_answer(concurrent::Clock::now() + Worker::kShortWait)) {
    const WaitingWrites::Entry waiting(job.engine().waiting_writes, job, bytes);
    Worker::Current()->WaitForStore([&] { await_answer(concurrent::kNever); });
  }
  lock.lock();
  return waiting_.erase(ticket) == 0;
}

void Credit::GiveBack(uint64_t taken) {
  internal::Report report;
  if (const MutexLock lock(mutex_); true) report.set_spent(taken + std::exchange(balance_, 0));
  link_.Send(std::move(report));
}

}  // namespace treadle::engine
