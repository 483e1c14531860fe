#include "server/scheduler/budget.h"

#include <algorithm>
#include <set>
#include <utility>

namespace treadle::scheduler {
namespace {

constexpr auto kTurn = std::chrono::milliseconds(50);

}  // namespace

void Budget::Open(EngineId engine) {
  turns_.insert(turns_.begin(), &(accounts_[engine] = {.engine = engine, .workers = workers_}));
}

void Budget::Close(EngineId engine) {
  std::erase(turns_, &accounts_.at(engine));
  accounts_.erase(engine);
}

void Budget::AddJob(EngineId engine, const Policy& policy) {
  Account& account = accounts_.at(engine);
  account.demand[policy.priority] += SlotsFor(policy, account);
  account.capacity += SlotsFor(policy, account);
  account.wanted = account.workers;
  account.held = std::max(account.held, account.granted);
}

void Budget::RemoveJob(EngineId engine, const Policy& policy) {
  Account& account = accounts_.at(engine);
  const auto level = account.demand.find(policy.priority);
  level->second -= SlotsFor(policy, account);
  if (level->second == 0) account.demand.erase(level);
  account.capacity -= SlotsFor(policy, account);
}

void Budget::WriteOff(EngineId engine) { ++accounts_.at(engine).written_off; }

void Budget::On(const Usage& usage) {
  const auto found = accounts_.find(usage.engine);
  if (found == accounts_.end()) return;
  Account& account = found->second;
  if (usage.grant != account.sent.number || !account.sent.shared) return;
  const size_t busy = usage.busy - std::min(usage.busy, account.written_off);
  account.held = std::min(account.held, std::max(account.granted, busy));
  account.wanted = std::min(account.workers, busy + usage.ready);
}

void Budget::Tick(Time now, std::vector<Action>& actions) {
  size_t wanted = 0;
  size_t claimant_count = 0;
  size_t claimant_workers = 0;
  for (Account* account : turns_) {
    account->held = std::min(account->held, account->capacity);
    account->target = 0;
    if (!account->ready || account->capacity == 0) continue;
    wanted += std::min(account->wanted, account->capacity);
    ++claimant_count;
    claimant_workers += account->workers;
  }
  TakeTurns(now, /*contended=*/claimant_count > 1 && wanted > workers_);
  // The last engine that had jobs is the likeliest to get the next.
  if (claimant_count == 0) return;

  std::vector<Account*> claimants;
  std::ranges::copy_if(turns_, std::back_inserter(claimants),
                       [](const Account* it) { return it->ready && it->capacity > 0; });
  Plan(claimants);

  size_t taken = 0;
  for (Account* account : turns_) {
    account->granted = std::min(account->granted, account->target);
    taken += std::max(account->granted, account->held);
  }
  for (Account* account : turns_) {
    const size_t has = std::max(account->granted, account->held);
    account->granted = std::min(account->target, has + workers_ - taken);
    taken += std::max(account->granted, has) - has;
    account->held = std::max(account->held, account->granted);
    // One that has every slot may have only jobs that wait, so it must report if others want some.
    Send(*account, account->granted < account->workers || claimant_workers > workers_, actions);
  }
}

void Budget::Plan(const std::vector<Account*>& claimants) const {
  Share(workers_, claimants);
  // What some are slow to give up cannot be had yet, so the others share what can.
  std::vector<Account*> others;
  size_t left = workers_;
  for (Account* account : claimants) {
    if (account->held > account->target) {
      left -= account->held;
    } else {
      others.push_back(account);
    }
  }
  if (others.size() < claimants.size()) Share(left, others);
}

void Budget::Share(size_t slots, const std::vector<Account*>& accounts) {
  std::set<int, std::greater<>> priorities;
  for (Account* account : accounts) {
    account->target = 0;
    for (const auto& [priority, count] : account->demand) priorities.insert(priority);
  }
  // One at a time, in turn, to those who are below their limit.
  std::vector<size_t> limits(accounts.size());
  const auto deal = [&] {
    for (bool dealt = true; std::exchange(dealt, false);) {
      for (size_t i = 0; i < accounts.size() && slots > 0; ++i) {
        if (accounts[i]->target >= limits[i]) continue;
        ++accounts[i]->target;
        --slots;
        dealt = true;
      }
    }
  };
  for (const int priority : priorities) {
    for (size_t i = 0; i < accounts.size(); ++i) {
      const auto level = accounts[i]->demand.find(priority);
      if (level == accounts[i]->demand.end()) continue;
      limits[i] = std::min(limits[i] + level->second, accounts[i]->wanted);
    }
    deal();
  }
  // The rest save their holders a request, should they want more.
  std::ranges::transform(accounts, limits.begin(), &Account::workers);
  deal();
}

void Budget::TakeTurns(Time now, bool contended) {
  if (contended && next_turn_ != Time::max() && now < next_turn_) return;
  next_turn_ = contended ? now + kTurn : Time::max();
  if (!contended) return;
  const auto served =
      std::ranges::stable_partition(turns_, [](const Account* it) { return it->held == 0; });
  // In a fixed order, one that cannot give up its slot could shield another for ever.
  std::ranges::shuffle(served, random_);
}

void Budget::Send(Account& account, bool shared, std::vector<Action>& actions) {
  const size_t slots = account.granted == 0 ? 0 : account.granted + account.written_off;
  if (!shared) account.wanted = account.workers;
  if (slots == account.sent.slots && shared == account.sent.shared) return;
  account.sent = {.engine = account.engine,
                  .number = account.sent.number + 1,
                  .slots = slots,
                  .shared = shared};
  actions.emplace_back(account.sent);
}

}  // namespace treadle::scheduler
