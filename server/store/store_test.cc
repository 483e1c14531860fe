#include "server/store/store.h"

#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "server/store/result_syncer.h"
#include "server/store/retention_queries.h"
#include "server/store/schema.h"
#include "server/store/sqlite.h"
#include "server/store/test_store.h"

namespace treadle::store {
namespace {

namespace fs = std::filesystem;

class StoreTest : public TestWithStore {
 protected:
  using Names = std::set<std::string>;

  absl::Status ReportBatch(JobId job, const std::string& blob, internal::Sync sync) {
    std::ofstream(store->blobs().folder() / blob) << "bytes";
    internal::Report report;
    report.set_sync(sync);
    report.mutable_batch()->mutable_payload()->mutable_data()->mutable_blob()->set_blob_id(blob);
    return Report(job, report);
  }

  absl::Status ReportEnd(JobId job, internal::Ending ending) {
    internal::Report report;
    report.mutable_ended()->set_ending(ending);
    return Report(job, report);
  }

  absl::Status Report(JobId job, internal::Report report) {
    report.set_job(job);
    internal::Reports frame;
    *frame.add_reports() = std::move(report);
    return syncer->Adopt({&frame, 1});
  }

  void AddBatch(JobId job, uint64_t position, size_t bytes = 0) {
    v1::ResultBatch batch;
    batch.set_position(position);
    batch.mutable_payload()->mutable_data()->set_embedded(std::string(bytes, 'x'));
    ASSERT_TRUE(
        store->Write(Durability::kWritten, [&](Writer& it) { it.AddBatch(job, batch); }).ok());
  }

  std::vector<uint64_t> NewPositions(JobId job, Reader::BatchCursor& cursor) {
    std::vector<uint64_t> positions;
    const absl::Status status = store->Read([&](Reader& reader) {
      reader.ForEachNewBatch(job, cursor, [&](const v1::ResultBatch& batch) {
        positions.push_back(batch.position());
        return true;
      });
    });
    EXPECT_TRUE(status.ok()) << status;
    return positions;
  }

  std::optional<ResultSyncer> syncer{std::in_place, store->blobs()};
};

TEST_F(StoreTest, AKeptBatchIsSyncedBeforeItsReportGoesOn) {
  ASSERT_TRUE(ReportBatch(1, "r1", internal::SYNC_UNSPECIFIED).ok());
  EXPECT_EQ(files.TakeSynced(), (Names{"blobs", "r1"}));
  EXPECT_FALSE(ReportBatch(1, "rbad", internal::SYNC_UNSPECIFIED).ok());
}

TEST_F(StoreTest, ABatchThatIsNotDurableIsCountedButNeverSynced) {
  ASSERT_TRUE(ReportBatch(1, "r1", internal::SYNC_NEVER).ok());
  ASSERT_TRUE(ReportEnd(1, internal::ENDING_SUCCEEDED).ok());
  EXPECT_EQ(store->blobs().bytes(), 5);
  syncer.reset();
  store.reset();
  EXPECT_EQ(files.TakeSynced(), Names{});
}

TEST_F(StoreTest, SuccessWaitsForTheSyncsThatWerePutOff) {
  ASSERT_TRUE(ReportBatch(1, "r1", internal::SYNC_BEFORE_SUCCESS).ok());
  ASSERT_TRUE(ReportBatch(1, "r2", internal::SYNC_BEFORE_SUCCESS).ok());
  ASSERT_TRUE(ReportEnd(1, internal::ENDING_SUCCEEDED).ok());
  EXPECT_EQ(files.TakeSynced(), (Names{"blobs", "r1", "r2"}));
}

TEST_F(StoreTest, ASyncThatWasPutOffFailsOnlyItsOwnJobsSuccess) {
  for (const JobId job : {1, 2}) {
    ASSERT_TRUE(ReportBatch(job, "rbad", internal::SYNC_BEFORE_SUCCESS).ok());
  }
  EXPECT_TRUE(ReportEnd(3, internal::ENDING_SUCCEEDED).ok());
  EXPECT_TRUE(ReportEnd(2, internal::ENDING_STOPPED).ok());
  EXPECT_FALSE(ReportEnd(1, internal::ENDING_SUCCEEDED).ok());
}

TEST_F(StoreTest, NewBatchesComeOnceInTheOrderOfTheirStoringAmongAnyNumberOfOthers) {
  Reader::BatchCursor cursor;
  uint64_t own = 1000;
  uint64_t other = 0;
  for (const int others : {0, 1, 50, 0, 2, 50}) {
    const std::vector<uint64_t> added{own, own - 1, own - 2};
    own -= added.size();
    for (const uint64_t position : added) {
      AddBatch(1, position);
      for (int i = 0; i < others; ++i) AddBatch(2, other++);
    }
    EXPECT_EQ(NewPositions(1, cursor), added);
    EXPECT_TRUE(NewPositions(1, cursor).empty());
  }
}

TEST_F(StoreTest, TheLogStaysShortThoughCommitsNeverPause) {
  constexpr size_t kBatches = 160;
  const fs::path log = (folder / kDatabaseName).native() + "-wal";
  for (size_t position = 0; position < kBatches; ++position) {
    AddBatch(1, position, size_t{256} << 10);
    ASSERT_LT(fs::file_size(log), size_t{16} << 20);
  }
  Reader::BatchCursor cursor;
  EXPECT_EQ(NewPositions(1, cursor).size(), kBatches);
}

TEST_F(StoreTest, ATransactionLargerThanTheCacheIsReadWholeOrNotAtAll) {
  const auto write = [&](uint64_t first, bool fails) {
    return store->Write(Durability::kWritten, [&](Writer& writer) {
      v1::ResultBatch batch;
      batch.mutable_payload()->mutable_data()->set_embedded(std::string(3000, 'x'));
      // In an order that changes pages again after they have gone to the log.
      for (uint64_t i = 0; i < 2000; ++i) {
        batch.set_position(first + (i * 7919 % 2000));
        writer.AddBatch(1, batch);
      }
      if (fails) throw Error(absl::AbortedError("on purpose"));
    });
  };
  ASSERT_FALSE(write(0, /*fails=*/true).ok());
  ASSERT_TRUE(write(2000, /*fails=*/false).ok());

  // The copy is what a kill would leave, and its log is checked as it is opened.
  fs::create_directory(folder / "copy");
  for (const std::string& name :
       {std::string(kDatabaseName), std::string(kDatabaseName) + "-wal"}) {
    fs::copy_file(folder / name, folder / "copy" / name);
  }
  Database copy(folder / "copy" / kDatabaseName, Database::Mode::kReadWrite, nullptr);
  EXPECT_EQ(copy.Scalar("SELECT count(*) FROM batches WHERE position >= 2000"), 2000);
  EXPECT_EQ(copy.Scalar("SELECT count(*) FROM batches"), 2000);
}

TEST_F(StoreTest, WhatASeriesSharesStaysUntilItsLastCallIsRemoved) {
  const absl::Status status = store->Write(Durability::kWritten, [](Writer& writer) {
    NewJob series = Job();
    series.request_id = "r";
    series.series = {"a", "b", "c"};
    series.blobs = {"code"};
    series.spec.mutable_call();
    series.work = series.spec.SerializeAsString();
    const PublicId first = writer.Insert(series);
    writer.Insert({});

    EXPECT_TRUE(writer.Remove(first.job).empty());
    EXPECT_TRUE(writer.Remove(first.job + 2).empty());
    EXPECT_TRUE(RetentionQueries(writer).IsBlobUsed("code"));
    EXPECT_EQ(writer.LoadRun(first.job + 1).arguments(), "b");
    EXPECT_EQ(writer.FindRequest("r").value_or(Reader::Submitted()).id.ToString(),
              first.ToString());

    EXPECT_EQ(writer.Remove(first.job + 1), std::vector<std::string>{"code"});
    EXPECT_FALSE(RetentionQueries(writer).IsBlobUsed("code"));
    EXPECT_FALSE(writer.FindRequest("r").has_value());
  });
  EXPECT_TRUE(status.ok()) << status;
}

TEST_F(StoreTest, TheIdOfARemovedJobIsNotUsedAgain) {
  const absl::Status status = store->Write(Durability::kWritten, [](Writer& writer) {
    const PublicId removed = writer.Insert({});
    writer.Remove(removed.job);
    EXPECT_TRUE(writer.HasExpired(removed.ToString()));
    EXPECT_FALSE(writer.HasExpired(removed.Plus(1).ToString()));
    EXPECT_EQ(writer.Insert({}).job, removed.job + 1);
  });
  EXPECT_TRUE(status.ok()) << status;
}

}  // namespace
}  // namespace treadle::store
