#include "server/coordinator/commit_batch.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <span>

#include "server/store/sqlite.h"

namespace treadle::coordinator {

void CommitBatch::Pending::Finish() const {
  if (answer.ok() && *answer) (*answer)();
  if (proposal.done) proposal.done(answer.status());
}

void CommitBatch::Add(store::Durability durability, Write write, concurrent::Deadline due) {
  durability_ = std::max(durability_, durability);
  writes_.push_back(std::move(write));
  due_ = std::min(due_, due);
}

void CommitBatch::Propose(Proposal proposal) {
  proposals_.push_back({.proposal = std::move(proposal)});
  due_ = concurrent::Deadline::min();
}

bool CommitBatch::Commit() {
  if (empty()) return true;
  std::vector<Pending> pending = std::exchange(proposals_, {});
  std::vector<Pending*> proposals;
  proposals.reserve(pending.size());
  for (Pending& each : pending) proposals.push_back(&each);

  absl::Status status = Transact(/*with_writes=*/true, proposals);
  if (!status.ok()) {
    std::erase_if(proposals, [](const Pending* it) { return it->proposal.adds_work; });
    if (!writes_.empty() || !proposals.empty()) {
      status = TransactOnReserve(/*with_writes=*/true, proposals);
    }
  }
  if (!status.ok() && !proposals.empty()) {
    TransactOnReserve(/*with_writes=*/false, proposals).IgnoreError();
    // It may be one of the proposals that cannot be written.
    if (!writes_.empty()) status = Transact(/*with_writes=*/true, {});
  }
  if (failing_ == status.ok()) {
    failing_ = !status.ok();
    if (failing_) spdlog::error("cannot commit, so work is on hold: {}", status.message());
    if (!failing_) spdlog::info("commits work again");
  }
  if (status.ok()) writes_.clear();
  const bool stored = writes_.empty();
  if (stored) {
    durability_ = store::Durability::kWritten;
    due_ = concurrent::kNever;
  }
  for (const Pending& each : pending) each.Finish();
  return stored;
}

void CommitBatch::CommitAhead(Proposal proposal) {
  Pending pending{.proposal = std::move(proposal)};
  Transact(/*with_writes=*/false, {&pending}).IgnoreError();
  pending.Finish();
}

absl::Status CommitBatch::TransactOnReserve(bool with_writes,
                                            const std::vector<Pending*>& proposals) {
  // The writes may bring results, so half is kept for the proposals that free space.
  store::Reserve& reserve = store_.reserve();
  const uint64_t keep = with_writes && !writes_.empty() ? reserve.full_size() / 2 : 0;
  while (true) {
    absl::Status status = Transact(with_writes, proposals);
    if (!absl::IsResourceExhausted(status) || !reserve.Release(keep)) return status;
    // First, or the log would take all that is released, and could then never be copied.
    store_.Checkpoint();
  }
}

absl::Status CommitBatch::Transact(bool with_writes, const std::vector<Pending*>& proposals) {
  store::Durability durability = with_writes ? durability_ : store::Durability::kWritten;
  for (const Pending* each : proposals)
    durability = std::max(durability, each->proposal.durability);
  absl::Status status = store_.Write(durability, [&](store::Writer& writer) {
    for (const Write& write : std::span(writes_).first(with_writes ? writes_.size() : 0)) {
      const absl::Status skipped = store::CatchingBadRows([&] { write(writer); });
      if (!skipped.ok()) spdlog::error("a write was left out: {}", skipped.message());
    }
    for (Pending* each : proposals) {
      const absl::Status bad_row =
          store::CatchingBadRows([&] { each->answer = each->proposal.write(writer); });
      if (!bad_row.ok()) each->answer = bad_row;
    }
  });
  for (Pending* each : proposals) {
    if (!status.ok()) each->answer = status;
  }
  return status;
}

}  // namespace treadle::coordinator
