#include "server/coordinator/admission.h"

#include "server/store/test_store.h"

namespace treadle::coordinator {
namespace {

class AdmissionTest : public store::TestWithStore {
 protected:
  using Ids = std::vector<std::string>;

  static store::NewJob Requested(const std::string& request_id, const std::string& digest = "") {
    store::NewJob job = Job();
    job.request_id = request_id;
    job.digest = digest;
    return job;
  }

  absl::StatusOr<Ids> Admit(std::vector<store::NewJob> jobs) {
    absl::StatusOr<Ids> ids;
    Write([&](store::Writer& writer) {
      Admission admission(writer, store->blobs(), jobs);
      const absl::Status status = admission.Check();
      ids = status.ok() ? absl::StatusOr<Ids>(admission.Write().ids) : status;
    });
    return ids;
  }

  store::JobId Number(const Ids& ids) { return Read(&store::Reader::Resolve, ids.at(0)); }
  v1::JobState State(const Ids& ids) { return Read(&store::Reader::Status, Number(ids)).state(); }
};

TEST_F(AdmissionTest, ARequestIdNamesOneJobWithinARequestAndAcrossRestarts) {
  const Ids ids = Admit({Requested("a"), Requested("a"), Job(), Job()}).value();
  EXPECT_EQ(ids[0], ids[1]);
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 3);
  Restart();
  EXPECT_EQ(Admit({Requested("a")}).value(), Ids{ids[0]});
  EXPECT_EQ(FindStored(*store, {Requested("a")}), Ids{ids[0]});
  EXPECT_EQ(FindStored(*store, {Requested("a"), Requested("b")}), std::nullopt);
}

TEST_F(AdmissionTest, ARequestWithOneBadJobStoresNone) {
  ASSERT_TRUE(Admit({Requested("a", "first")}).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Admit({Requested("b"), Requested("a", "other")}).status()));
  store::NewJob without_blob = Job();
  without_blob.blobs = {"collected"};
  EXPECT_TRUE(absl::IsNotFound(Admit({Requested("b"), without_blob}).status()));
  EXPECT_EQ(FindStored(*store, {Requested("b")}), std::nullopt);
}

TEST_F(AdmissionTest, AChildOutranksItsParentWhileThatCanSucceed) {
  store::NewJob parent = Job();
  parent.options.set_priority(7);
  const store::PublicId id = Insert(parent);
  store::NewJob child = Job();
  child.options.set_parent_id(id.ToString());
  EXPECT_EQ(Read(&store::Reader::Options, Number(Admit({child}).value())).priority(), 8);

  Finish(id.job, v1::JOB_STATE_FAILED);
  EXPECT_TRUE(absl::IsFailedPrecondition(Admit({child}).status()));
}

TEST_F(AdmissionTest, ARerunKeepsASuccessReopensAFailureAndReplacesWhatIsBeingCancelled) {
  const auto rerun = [&](const std::string& request_id) {
    store::NewJob job = Requested(request_id);
    job.rerun = true;
    return Admit({job}).value();
  };
  const Ids succeeded = rerun("succeeded");
  const Ids failed = rerun("failed");
  const Ids cancelling = rerun("cancelling");
  Finish(Number(succeeded));
  Finish(Number(failed), v1::JOB_STATE_FAILED);
  Write([job = Number(cancelling)](store::Writer& it) { it.MarkCancelling(job); });

  EXPECT_EQ(rerun("succeeded"), succeeded);
  EXPECT_EQ(State(succeeded), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(rerun("failed"), failed);
  EXPECT_EQ(State(failed), v1::JOB_STATE_QUEUED);
  EXPECT_NE(rerun("cancelling"), cancelling);
}

}  // namespace
}  // namespace treadle::coordinator
