// Both ends in one process. Each maps the memory for itself, so ThreadSanitizer checks the threads
// of each end here, and the rings in ring_test.cc.
#include <gtest/gtest.h>
#include <poll.h>

#include <random>
#include <thread>

#include "server/lane/callee.h"
#include "server/lane/caller.h"

namespace treadle::lane {
namespace {

constexpr int64_t kBatchingNs = 60'000'000'000;

// With no timeout short of the test's, a lost wake-up fails it.
void AwaitReadable(int descriptor) {
  pollfd watched{.fd = descriptor, .events = POLLIN};
  ASSERT_EQ(poll(&watched, 1, kBatchingNs / 1'000'000), 1);
}

// Sends each task's arguments back, and hangs up after `limit` of them.
void Echo(Ends ends, size_t limit, int64_t spin_ns) {
  Callee callee(std::move(ends));
  callee.SetSpin(spin_ns);
  std::vector<uint64_t> cancelled;
  for (Work work; limit > 0 || callee.held_up();) {
    if (limit > 0 && callee.TryTake(work)) {
      --limit;
      callee.Reply({.task = work.envelope.task, .kind = Kind::kValue},
                   Body(std::string(work.arguments.bytes())));
    } else if (callee.RequestWakeUp()) {
      AwaitReadable(callee.descriptor());
      if (!callee.Listen(cancelled)) return;
    }
  }
}

class LaneTest : public testing::TestWithParam<int64_t> {
 protected:
  ~LaneTest() override { caller.Finish(/*withdraw=*/true); }

  Caller::TicketPtr Submit(std::string arguments) {
    auto ticket = std::make_shared<Ticket>();
    ticket->function = function;
    ticket->arguments = Body(std::move(arguments));
    if (caller.Submit(ticket) == Caller::Admission::kNeedsIoThread) {
      const std::scoped_lock lock(mutex);
      keepers.emplace_back([this] { Keep(); });
    }
    return ticket;
  }

  void Keep() {
    do {
      const std::jthread engine(Echo, caller.Open(), tasks_per_link, GetParam());
      do {
        AwaitReadable(caller.control());
      } while (caller.Poll());
      EXPECT_TRUE(caller.Close().empty());
    } while (!caller.TryEndIoThread());
  }

  Status Await(const Ticket& ticket) {
    const int64_t end = NowNs() + kBatchingNs;
    while (!caller.Await(ticket, kBatchingNs) && NowNs() < end) {
    }
    EXPECT_LT(NowNs(), end);
    return ticket.status;
  }

  // Submits bursts of all sizes, and withdraws some.
  void Flood(uint32_t seed) {
    std::minstd_rand random(seed);
    for (int burst = 0; burst < 60; ++burst) {
      std::vector<std::tuple<Caller::TicketPtr, std::string, bool>> sent;
      for (size_t count = 1 + (random() % (burst % 10 == 0 ? 3000 : 4)); count > 0; --count) {
        const std::string text(random() % 100 == 0 ? random() % 300'000 : random() % 1000,
                               static_cast<char>(random()));
        const Caller::TicketPtr ticket = Submit(text);
        sent.emplace_back(ticket, text, random() % 10 == 0 && caller.Withdraw(*ticket));
      }
      for (const auto& [ticket, text, withdrawn] : sent) {
        ASSERT_EQ(Await(*ticket), withdrawn ? Status::kCancelled : Status::kValue);
        ASSERT_TRUE(ticket->reply.bytes() == (withdrawn ? "" : text));
      }
    }
  }

  size_t tasks_per_link = SIZE_MAX;
  const std::shared_ptr<Function> function = std::make_shared<Function>(Body("f"));
  Caller caller{/*pools_output=*/false};
  std::mutex mutex;
  std::vector<std::jthread> keepers;
};

TEST_P(LaneTest, EveryTaskOfManyThreadsGetsItsOwnReplyAcrossLinks) {
  tasks_per_link = 5000;
  std::vector<std::jthread> threads;
  for (uint32_t seed = 1; seed <= 4; ++seed) threads.emplace_back([this, seed] { Flood(seed); });
}

TEST_P(LaneTest, TasksPastBothRingsFinishThoughNobodyWaitsForThem) {
  Caller::TicketPtr last;
  for (int count = 0; count < 50'000; ++count)
    last = Submit(std::string(count % 500 == 0 ? 200'000 : 10, 'x'));
  caller.Finish(/*withdraw=*/false);
  // Only the I/O thread has been collecting up to here; the wake-up descriptor tells of the few
  // that are left.
  while (caller.Watch(*last) && caller.TakeUpdates(/*eager=*/true).finished.empty())
    AwaitReadable(caller.Listen());
  caller.StopListening();
  EXPECT_EQ(last->status, Status::kValue);
  EXPECT_EQ(caller.finished(), 50'000);
}

INSTANTIATE_TEST_SUITE_P(ParkedAndSpinning, LaneTest, testing::Values(0, 20'000));

}  // namespace
}  // namespace treadle::lane
