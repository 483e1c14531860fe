#include "server/concurrent/context.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "server/concurrent/channel.h"

namespace treadle::concurrent {
namespace {

using std::chrono_literals::operator""ms;

TEST(Context, CancellationFlowsDownOnly) {
  const Context root;
  const Context child = root.WithCancel();
  const Context sibling = root.WithCancel();
  const Context grandchild = child.WithCancel().WithCancel();
  child.Cancel(absl::AbortedError("first"));
  child.Cancel(absl::AbortedError("second"));
  EXPECT_EQ(grandchild.Err(), absl::AbortedError("first"));
  EXPECT_EQ(child.WithCancel().Err(), absl::AbortedError("first"));
  EXPECT_FALSE(root.Done());
  EXPECT_TRUE(sibling.Err().ok());
}

TEST(Context, AChildCannotOutlastItsParentsDeadline) {
  const Deadline soon = Clock::now() + 5ms;
  const Context child = Context().WithDeadline(soon).WithDeadline(soon + Seconds(3600));
  EXPECT_EQ(child.deadline(), soon);
  Channel<int> idle;
  auto receiving = idle.ReceiveCase();
  auto done = child.DoneCase();
  EXPECT_EQ(Select({&receiving, &done}), 1);
  EXPECT_GE(Clock::now(), soon);
  child.Cancel();
  EXPECT_TRUE(absl::IsDeadlineExceeded(child.Err()));
}

TEST(Context, WaitGivesUpAtItsOwnDeadline) { EXPECT_FALSE(Context().Wait(Clock::now() + 1ms)); }

TEST(Context, CancelReachesChildrenThatAreComingAndGoing) {
  for (int round = 0; round < 50; ++round) {
    const Context root;
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 20; ++i) root.WithCancel();
        EXPECT_TRUE(root.WithCancel().WithCancel().Wait());
      });
    }
    root.Cancel();
  }
}

}  // namespace
}  // namespace treadle::concurrent
