#include "server/store/writer.h"

#include "server/store/test_store.h"

namespace treadle::store {
namespace {

using State = scheduler::StoredState::State;

class WriterTest : public TestWithStore {
 protected:
  std::vector<uint64_t> BatchPositions(JobId job) {
    std::vector<uint64_t> positions;
    Write([&](Writer& it) {
      it.ForEachBatch(job, 0, [&](const v1::ResultBatch& batch) {
        positions.push_back(batch.position());
        return true;
      });
    });
    return positions;
  }

  void AddBatch(JobId job, uint64_t position, const std::string& blob) {
    v1::ResultBatch batch;
    batch.set_position(position);
    batch.set_span(1);
    batch.mutable_payload()->mutable_data()->mutable_blob()->set_blob_id(blob);
    Write([&](Writer& it) { it.AddBatch(job, batch); });
  }

  void FailItem(JobId job, uint64_t item) {
    v1::Failure failure;
    failure.set_item_index(item);
    Write([&](Writer& it) { it.AddItemFailure(job, failure); });
  }
};

TEST_F(WriterTest, ARestartFindsTheUnfinishedJobsWithTheirRecords) {
  const JobId running = Insert().job;
  Finish(Insert().job);
  const JobId queued = Insert().job;
  Write([&](Writer& it) { it.Update(running, {.running = true, .fence = 3, .attempts = 2}); });
  Restart();

  std::map<JobId, scheduler::Record> found;
  Write([&](Writer& it) {
    it.ForEachUnfinished([&](const Unfinished& job) { found[job.job] = job.record; });
  });
  ASSERT_EQ(found.size(), 2);
  EXPECT_TRUE(found.at(running).running);
  EXPECT_EQ(found.at(running).fence, 3);
  EXPECT_EQ(found.at(running).attempts, 2);
  EXPECT_FALSE(found.at(queued).running);
}

TEST_F(WriterTest, ASecondOutcomeIsRefused) {
  const JobId job = Insert().job;
  Finish(job, v1::JOB_STATE_FAILED);
  const absl::Status second = store->Write(Durability::kWritten, [&](Writer& it) {
    it.Finish(job, {}, v1::JOB_STATE_SUCCEEDED, std::nullopt, {});
  });
  EXPECT_TRUE(absl::IsDataLoss(second)) << second;
  EXPECT_EQ(Read(&Reader::StoredStateOf, job).state, State::kFailed);
}

TEST_F(WriterTest, AnIdWithAnotherNonceNamesNoJob) {
  const PublicId id = Insert();
  EXPECT_EQ(Read(&Reader::Find, id.ToString()), id.job);
  const PublicId other{.nonce = id.nonce + 1, .job = id.job};
  EXPECT_EQ(Read(&Reader::Find, other.ToString()), std::nullopt);
}

TEST_F(WriterTest, AReopenedMapKeepsItsResultsButNotItsFailedItems) {
  const JobId job = Insert(Job(v1::JOB_KIND_MAP)).job;
  AddBatch(job, 0, "first");
  FailItem(job, 1);
  FailItem(job, 1);
  AddBatch(job, 2, "third");
  Finish(job);
  EXPECT_EQ(Read(&Reader::Status, job).failed_items(), 1);
  EXPECT_EQ(BatchPositions(job), (std::vector<uint64_t>{0, 1, 2}));

  Write([&](Writer& it) { it.Reopen(job, {}); });
  EXPECT_EQ(Read(&Reader::StoredStateOf, job).state, State::kUnfinished);
  EXPECT_EQ(Read(&Reader::Status, job).failed_items(), 0);
  EXPECT_EQ(BatchPositions(job), (std::vector<uint64_t>{0, 2}));
  EXPECT_TRUE(Read(&Reader::Deliverable, "default", 10).empty());
}

TEST_F(WriterTest, DiscardingBatchesFreesTheirBlobsAndStartsAGeneration) {
  const JobId job = Insert(Job(v1::JOB_KIND_MAP_REDUCE)).job;
  AddBatch(job, 0, "result");
  const uint64_t before = Read(&Reader::Generation, job);
  Write([&](Writer& it) {
    EXPECT_EQ(it.Discard({.job = job, .batches = true}), std::vector<std::string>{"result"});
  });
  EXPECT_TRUE(BatchPositions(job).empty());
  EXPECT_GT(Read(&Reader::Generation, job), before);
}

TEST_F(WriterTest, ALogKeepsItsEndAndItsOffsets) {
  const JobId job = Insert().job;
  for (const std::string_view text : {"one ", "two ", "three"}) {
    Write([&](Writer& it) { it.AppendLog(job, text, text.size(), /*keep=*/8); });
  }
  const v1::ReadLogResponse whole = Read(&Reader::Log, job, 0);
  EXPECT_EQ(whole.offset(), 4);
  EXPECT_EQ(whole.text(), "two three");
  EXPECT_EQ(Read(&Reader::Log, job, 10).text(), "ree");
}

}  // namespace
}  // namespace treadle::store
