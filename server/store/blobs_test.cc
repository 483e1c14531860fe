#include "server/store/blobs.h"

#include "server/store/test_store.h"

namespace treadle::store {
namespace {

using BlobsTest = TestWithStore;

TEST_F(BlobsTest, EqualUploadsAreOneBlobNamedByItsDigest) {
  const std::string id = Upload("abc");
  EXPECT_EQ(id, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Upload("abc"), id);
  EXPECT_EQ(store->blobs().bytes(), 3);
  EXPECT_EQ(store->blobs().List().size(), 1);
}

TEST_F(BlobsTest, AnAbandonedUploadLeavesNothing) {
  auto upload = store->blobs().StartUpload().value();
  ASSERT_TRUE(upload->Append("half").ok());
  EXPECT_EQ(store->blobs().bytes(), 4);
  upload.reset();
  EXPECT_EQ(store->blobs().bytes(), 0);
  EXPECT_TRUE(std::filesystem::is_empty(store->scratch_folder()));
}

TEST_F(BlobsTest, AnIdIsNeverAPath) {
  const std::string id = Upload("abc");
  for (const std::string& path : {"../blobs/" + id, "./" + id, std::string("."), std::string()}) {
    EXPECT_TRUE(absl::IsNotFound(store->blobs().Open(path).status())) << path;
  }
}

TEST_F(BlobsTest, ABlobIsRecentUntilAJobHasComeForEachUpload) {
  const auto is_recent = [&](const std::string& id) {
    return store->blobs().Stat(id).value().written > absl::Now() - absl::Hours(1);
  };
  const std::string id = Upload("abc");
  ASSERT_TRUE(store->blobs().Reuse(id).ok());
  store->blobs().Claim(id);
  EXPECT_TRUE(is_recent(id));
  store->blobs().Claim(id);
  EXPECT_FALSE(is_recent(id));
}

TEST_F(BlobsTest, NothingMayBeRemovedDuringABackup) {
  auto backup = Blobs::HoldAll(store->blobs().folder()).value();
  EXPECT_FALSE(store->blobs().TryLockForRemoval().ok());
  backup = {};
  EXPECT_TRUE(store->blobs().TryLockForRemoval().ok());
}

}  // namespace
}  // namespace treadle::store
