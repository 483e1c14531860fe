#include "server/coordinator/result_queues.h"

#include "server/store/test_store.h"

namespace treadle::coordinator {
namespace {

class ResultQueuesTest : public store::TestWithStore {
 protected:
  std::string AddResult() {
    const store::PublicId id = Insert();
    Finish(id.job);
    queues.Offer("default");
    return id.ToString();
  }

  // As the coordinator's loop does, until nothing is due.
  void Turn() {
    do {
      queues.Tick();
      ASSERT_TRUE(commits.Commit());
    } while (queues.NextDeadline() <= concurrent::Clock::now());
  }

  // The job has no id if the queue is empty.
  v1::Job TakeNow(uint64_t consumer, const std::string& queue = "default") {
    v1::Job taken;
    Turn();
    queues.Wait({.consumer = consumer,
                 .queue = queue,
                 .give_up = concurrent::Clock::now(),
                 .reply = [&](const auto& response) { taken = response.value().job(); }});
    Turn();
    return taken;
  }

  // Returns whether the delivery still counted.
  bool Ack(const v1::Job& job) {
    v1::SettleDeliveriesRequest request;
    request.set_action(v1::SettleDeliveriesRequest::ACTION_ACK);
    request.add_job_ids(job.id());
    request.add_tokens(job.delivery_token());
    v1::SettleDeliveriesResponse response;
    commits.Propose(
        {.write = [&](store::Writer& it) { return queues.Settle(it, request, response); }});
    Turn();
    return response.settled(0);
  }

  CommitBatch commits{*store};
  ResultQueues queues{commits, /*max_deliveries=*/2, /*seed=*/1};
};

TEST_F(ResultQueuesTest, AWaitingConsumerGetsAResultThatComesLater) {
  std::string taken;
  queues.Wait({.consumer = 1, .queue = "default", .reply = [&](const auto& response) {
                 taken = response.value().job().id();
               }});
  Turn();
  EXPECT_EQ(taken, "");
  const std::string id = AddResult();
  Turn();
  EXPECT_EQ(taken, id);
}

TEST_F(ResultQueuesTest, AResultHasOneHolderAndOnlyThatOnesAckCounts) {
  const std::string id = AddResult();
  const v1::Job first = TakeNow(1);
  EXPECT_EQ(first.id(), id);
  EXPECT_EQ(TakeNow(2).id(), "");

  queues.Leave(1);
  const v1::Job second = TakeNow(2);
  EXPECT_EQ(second.id(), id);
  EXPECT_FALSE(Ack(first));
  EXPECT_TRUE(Ack(second));
  queues.Leave(2);
  EXPECT_EQ(TakeNow(3).id(), "");
}

TEST_F(ResultQueuesTest, AResultThatNobodyAcknowledgesMovesToTheDeadLetters) {
  const std::string id = AddResult();
  for (const uint64_t consumer : {1, 2}) {
    EXPECT_EQ(TakeNow(consumer).id(), id);
    queues.Leave(consumer);
  }
  EXPECT_EQ(TakeNow(3).id(), "");
  EXPECT_EQ(TakeNow(3, "default" + std::string(scheduler::kDeadLetterSuffix)).id(), id);
}

}  // namespace
}  // namespace treadle::coordinator
