// A fixture for the tests that need a real store, which it keeps in a temporary folder.
#pragma once

#include <gtest/gtest.h>

#include <mutex>
#include <set>

#include "server/posix/random.h"
#include "server/store/store.h"

namespace treadle::store {

// Notes what is synced, and fails to sync the blob "rbad".
class WatchedFiles final : public FileSystem {
 public:
  absl::Status Sync(const std::filesystem::path& path) override {
    if (path.filename() == "rbad") return absl::DataLossError("the disk has failed");
    const std::scoped_lock lock(mutex_);
    synced_.insert(path.filename());
    return absl::OkStatus();
  }

  std::set<std::string> TakeSynced() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(synced_, {});
  }

 private:
  std::mutex mutex_;
  std::set<std::string> synced_;
};

class TestWithStore : public testing::Test {
 protected:
  TestWithStore() { Restart(); }
  ~TestWithStore() override {
    store.reset();
    std::filesystem::remove_all(folder);
  }

  void Restart() {
    store.reset();
    store = Store::Open(folder, files).value();
    files.TakeSynced();
  }

  void Write(const std::function<void(Writer&)>& body) {
    const absl::Status status = store->Write(Durability::kWritten, body);
    EXPECT_TRUE(status.ok()) << status;
  }

  // Returns what the query does, as in Read(&Reader::Status, job).
  template <typename Result, typename... Parameters, typename... Arguments>
  Result Read(Result (Reader::*query)(Parameters...), Arguments... arguments) {
    Result result{};
    const absl::Status status =
        store->Read([&](Reader& it) { result = (it.*query)(arguments...); });
    EXPECT_TRUE(status.ok()) << status;
    return result;
  }

  static NewJob Job(v1::JobKind kind = v1::JOB_KIND_CALL) {
    NewJob job;
    job.kind = kind;
    job.options.set_queue("default");
    return job;
  }

  PublicId Insert(const NewJob& job = Job()) {
    PublicId id;
    Write([&](Writer& it) { id = it.Insert(job); });
    return id;
  }

  // Gives the job its outcome, and puts it on the default result queue.
  void Finish(JobId job, v1::JobState state = v1::JOB_STATE_SUCCEEDED) {
    std::optional<v1::Failure> failure;
    if (state != v1::JOB_STATE_SUCCEEDED) failure.emplace().set_message("it went wrong");
    Write([&](Writer& it) {
      it.Finish(job, {.fence = 1, .attempts = 1}, state, failure, {.queue = "default"});
    });
  }

  // Returns the blob's id.
  std::string Upload(std::string_view bytes) {
    const auto upload = store->blobs().StartUpload().value();
    EXPECT_TRUE(upload->Append(bytes).ok());
    return upload->Commit().value();
  }

  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("treadle-test-" + posix::RandomHex(8));
  WatchedFiles files;
  std::unique_ptr<Store> store;
};

}  // namespace treadle::store
