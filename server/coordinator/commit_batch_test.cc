#include "server/coordinator/commit_batch.h"

#include "server/store/sqlite.h"
#include "server/store/test_store.h"

namespace treadle::coordinator {
namespace {

class CommitBatchTest : public store::TestWithStore {
 protected:
  using Names = std::vector<std::string>;

  // Pausing a queue stands for any change.
  Proposal Pause(const std::string& queue) {
    const auto write = [queue](store::Writer& it) {
      it.SetPaused(queue, true);
      return Followup();
    };
    return {.write = write, .done = [this, queue](const auto& status) { answers[queue] = status; }};
  }

  Names Paused() { return Read(&store::Reader::PausedQueues); }

  CommitBatch commits{*store};
  std::map<std::string, absl::Status> answers;
};

TEST_F(CommitBatchTest, AFollowupSeesItsWholeBatchCommitted) {
  Names seen;
  commits.Propose({.write = [&](store::Writer&) -> Followup { return [&] { seen = Paused(); }; }});
  commits.Propose(Pause("a"));
  commits.Add(store::Durability::kWritten, [](store::Writer& it) { it.SetPaused("b", true); });
  EXPECT_EQ(Paused(), Names{});
  EXPECT_TRUE(commits.Commit());
  EXPECT_EQ(seen, (Names{"a", "b"}));
  EXPECT_TRUE(commits.empty());
}

TEST_F(CommitBatchTest, AProposalThatIsRefusedFailsAlone) {
  Proposal refused = Pause("refused");
  refused.write = [](store::Writer&) { return absl::AbortedError("no"); };
  Proposal lost = Pause("lost");
  lost.write = [](store::Writer& it) {
    it.Resolve("no such job");
    return Followup();
  };
  for (const Proposal& proposal : {refused, lost, Pause("a")}) commits.Propose(proposal);
  EXPECT_TRUE(commits.Commit());
  EXPECT_TRUE(absl::IsAborted(answers.at("refused")));
  EXPECT_TRUE(absl::IsNotFound(answers.at("lost")));
  EXPECT_TRUE(answers.at("a").ok());
  EXPECT_EQ(Paused(), Names{"a"});
}

TEST_F(CommitBatchTest, AWriteThatDoesNotFitWaitsAndLetsPassOnlyWhatAddsNoWork) {
  bool fits = false;
  commits.Add(store::Durability::kSynced, [&](store::Writer& it) {
    it.SetPaused("outcome", true);
    if (!fits) throw store::Error(absl::ResourceExhaustedError("the disk is full"));
  });
  Proposal submission = Pause("submission");
  submission.adds_work = true;
  commits.Propose(submission);
  commits.Propose(Pause("ack"));
  EXPECT_FALSE(commits.Commit());
  EXPECT_TRUE(absl::IsResourceExhausted(answers.at("submission")));
  EXPECT_TRUE(answers.at("ack").ok());
  EXPECT_EQ(Paused(), Names{"ack"});

  fits = true;
  EXPECT_TRUE(commits.Commit());
  EXPECT_EQ(Paused(), (Names{"ack", "outcome"}));
}

TEST_F(CommitBatchTest, ItIsDueWithItsEarliestWriteAndAtOnceForAProposal) {
  const concurrent::Deadline soon = concurrent::Clock::now() + std::chrono::hours(1);
  for (const concurrent::Deadline due : {soon, soon + std::chrono::hours(1)}) {
    commits.Add(store::Durability::kWritten, [](store::Writer&) {}, due);
  }
  EXPECT_EQ(commits.due(), soon);
  commits.Propose(Pause("a"));
  EXPECT_LT(commits.due(), concurrent::Clock::now());
  EXPECT_TRUE(commits.Commit());
  EXPECT_EQ(commits.due(), concurrent::kNever);
}

}  // namespace
}  // namespace treadle::coordinator
