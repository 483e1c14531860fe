#include "server/coordinator/ledger.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <span>

namespace treadle::coordinator {

void Ledger::Record(store::Durability durability, Write write, concurrent::Deadline due) {
  facts_need_ = std::max(facts_need_, durability);
  facts_.push_back(std::move(write));
  due_ = std::min(due_, due);
}

void Ledger::Propose(Proposal proposal) {
  proposals_.push_back({.proposal = std::move(proposal)});
  due_ = concurrent::Deadline::min();
}

bool Ledger::Commit() {
  if (empty()) return true;
  std::vector<Pending> pending = std::exchange(proposals_, {});
  std::vector<Pending*> proposals;
  proposals.reserve(pending.size());
  for (Pending& each : pending) proposals.push_back(&each);

  absl::Status status = Transact(/*with_facts=*/true, proposals);
  if (!status.ok()) {
    std::erase_if(proposals, [](const Pending* it) { return it->proposal.adds_work; });
    if (!facts_.empty() || !proposals.empty()) {
      status = TransactOnReserve(/*with_facts=*/true, proposals);
    }
  }
  if (!status.ok() && !proposals.empty()) {
    TransactOnReserve(/*with_facts=*/false, proposals).IgnoreError();
    // It may be one of the proposals that cannot be written.
    if (!facts_.empty()) status = Transact(/*with_facts=*/true, {});
  }
  if (failing_ == status.ok()) {
    failing_ = !status.ok();
    if (failing_) spdlog::error("cannot commit, so work is on hold: {}", status.message());
    if (!failing_) spdlog::info("commits work again");
  }
  if (status.ok()) facts_.clear();
  const bool stored = facts_.empty();
  if (stored) {
    facts_need_ = store::Durability::kWritten;
    due_ = concurrent::kNever;
  }
  for (const Pending& each : pending) each.proposal.done(each.answer);
  return stored;
}

void Ledger::CommitAhead(Proposal proposal) {
  Pending pending{.proposal = std::move(proposal)};
  Transact(/*with_facts=*/false, {&pending}).IgnoreError();
  pending.proposal.done(pending.answer);
}

absl::Status Ledger::TransactOnReserve(bool with_facts, const std::vector<Pending*>& proposals) {
  // Facts may bring results, so half is kept for the proposals that free space.
  store::Reserve& reserve = store_.reserve();
  const uint64_t keep = with_facts && !facts_.empty() ? reserve.full_size() / 2 : 0;
  while (true) {
    absl::Status status = Transact(with_facts, proposals);
    if (!absl::IsResourceExhausted(status) || !reserve.Release(keep)) return status;
    // First, or the log would take all that is released, and could then never be copied.
    store_.Checkpoint();
  }
}

absl::Status Ledger::Transact(bool with_facts, const std::vector<Pending*>& proposals) {
  store::Durability durability = with_facts ? facts_need_ : store::Durability::kWritten;
  for (const Pending* each : proposals)
    durability = std::max(durability, each->proposal.durability);
  absl::Status status = store_.Write(durability, [&](store::Writer& writer) {
    for (const Write& fact : std::span(facts_).first(with_facts ? facts_.size() : 0)) {
      const absl::Status skipped = store::Reader::Tolerating([&] {
        fact(writer);
        return absl::OkStatus();
      });
      if (!skipped.ok()) spdlog::error("a write was left out: {}", skipped.message());
    }
    for (Pending* each : proposals) {
      each->answer = store::Reader::Tolerating([&] { return each->proposal.write(writer); });
    }
  });
  for (Pending* each : proposals) each->answer = status.ok() ? each->answer : status;
  return status;
}

}  // namespace treadle::coordinator
