// Shares the worker slots out among engines. An engine runs no more turns at once than its grant,
// except that it finishes those that it has begun; so a slot goes to another engine only once the
// first is known to have let go of it.
//
// While there are slots for all the workers of the engines that have jobs, those say nothing.
// Otherwise they report their usage. Slots go by priority, then evenly; where they do not divide,
// engines take turns.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "server/scheduler/actions.h"
#include "server/scheduler/events.h"

namespace treadle::scheduler {

class Budget {
 public:
  Budget(size_t workers, uint32_t seed) : workers_(workers), random_(seed) {}

  void Open(EngineId engine);
  // It is a worker process, which can use one slot. Call it before its first job.
  void LimitToOne(EngineId engine) { accounts_.at(engine).workers = 1; }
  // It can be given slots from now on.
  void SetReady(EngineId engine) { accounts_.at(engine).ready = true; }
  void Close(EngineId engine);

  void AddJob(EngineId engine, const Policy& policy);
  void RemoveJob(EngineId engine, const Policy& policy);
  // A turn in it may never end. That one no longer counts, so that its slot is not lost.
  void WriteOff(EngineId engine);
  void On(const Usage& usage);

  // Appends the grants that have changed.
  void Tick(Time now, std::vector<Action>& actions);
  Time NextDeadline() const { return next_turn_; }

 private:
  struct Account {
    EngineId engine = 0;
    size_t workers = 0;
    bool ready = false;
    // How many slots its jobs could use, by priority and in all.
    std::map<int, size_t, std::greater<>> demand;
    size_t capacity = 0;
    size_t wanted = 0;  // As it last reported, or else all.
    size_t written_off = 0;
    size_t granted = 0;
    size_t held = 0;  // At least as many as it is using.
    Grant sent;
    size_t target = 0;
  };

  static size_t SlotsFor(const Policy& policy, const Account& account) {
    return policy.has_items ? account.workers : 1;
  }
  // Sets the targets of `accounts`, which are in the order of their turns.
  static void Share(size_t slots, const std::vector<Account*>& accounts);
  void Plan(const std::vector<Account*>& claimants) const;
  void TakeTurns(Time now, bool contended);
  static void Send(Account& account, bool shared, std::vector<Action>& actions);

  const size_t workers_;
  std::minstd_rand random_;
  std::map<EngineId, Account> accounts_;
  std::vector<Account*> turns_;  // The longest without a slot first.
  Time next_turn_ = Time::max();
};

}  // namespace treadle::scheduler
