#include "server/coordinator/ledger.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace treadle::coordinator {

void Ledger::Record(store::Durability durability, Write write) {
  facts_need_ = std::max(facts_need_, durability);
  facts_.push_back(std::move(write));
}

bool Ledger::Commit() {
  if (empty()) return true;
  const std::vector<Proposal> proposals = std::exchange(proposals_, {});
  std::vector<absl::Status> answers;
  absl::Status status = Transact(proposals, answers);
  if (!status.ok()) {
    answers.assign(proposals.size(), status);
    // What did not fit together with the proposals may fit alone.
    if (!proposals.empty() && !facts_.empty()) status = Transact({}, answers);
  }
  if (failing_ == status.ok()) {
    failing_ = !status.ok();
    if (failing_) spdlog::error("cannot commit, so work is on hold: {}", status.message());
    if (!failing_) spdlog::info("commits work again");
  }
  if (status.ok()) {
    facts_.clear();
    facts_need_ = store::Durability::kWritten;
  }
  const bool stored = facts_.empty();
  for (size_t i = 0; i < proposals.size(); ++i) proposals[i].done(answers[i]);
  return stored;
}

absl::Status Ledger::Transact(const std::vector<Proposal>& proposals,
                              std::vector<absl::Status>& answers) {
  store::Durability durability = facts_need_;
  for (const Proposal& proposal : proposals) durability = std::max(durability, proposal.durability);
  return store_.Write(durability, [&](store::Writer& writer) {
    for (const Write& fact : facts_) fact(writer);
    for (const Proposal& proposal : proposals) {
      answers.push_back(store::Reader::Tolerating([&] { return proposal.write(writer); }));
    }
  });
}

}  // namespace treadle::coordinator
