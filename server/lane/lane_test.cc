// Both ends in one process. Each maps the memory for itself, so ThreadSanitizer checks the threads
// of each end here, and the rings in ring_test.cc.
#include <gtest/gtest.h>
#include <poll.h>

#include <map>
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

// Sends each task's function and arguments back, and hangs up after `limit` of them.
void Echo(Ends ends, size_t limit, int64_t spin_ns) {
  Callee callee(std::move(ends));
  callee.SetSpin(spin_ns);
  std::vector<uint64_t> cancelled;
  for (Work work; limit > 0 || callee.held_up();) {
    if (limit > 0 && callee.TryTake(work)) {
      --limit;
      callee.Reply({.task = work.envelope.task, .kind = Kind::kValue},
                   Body(std::string(work.function->bytes()).append(work.arguments.bytes())));
    } else if (callee.RequestWakeUp()) {
      AwaitReadable(callee.descriptor());
      if (!callee.Listen(cancelled)) return;
    }
  }
}

// How long either end spins, and how many members there are.
class LaneTest : public testing::TestWithParam<std::tuple<int64_t, size_t>> {
 protected:
  ~LaneTest() override { caller.Finish(/*withdraw=*/true); }

  Caller::TicketPtr Submit(std::string arguments, const std::string& own_function = "") {
    auto ticket = std::make_shared<Ticket>();
    ticket->function =
        own_function.empty() ? function : std::make_shared<Function>(Body(own_function));
    ticket->arguments = Body(std::move(arguments));
    if (caller.Submit(ticket) == Caller::Admission::kNeedsIoThread) {
      const std::scoped_lock lock(mutex);
      keepers.emplace_back([this] { Keep(); });
    }
    return ticket;
  }

  void Keep() {
    const auto [spin_ns, width] = GetParam();
    std::map<MemberId, std::jthread> engines;
    do {
      do {
        while (engines.size() < width && (engines.empty() || caller.CountPending() > 0)) {
          const MemberId id = caller.AddMember();
          engines.try_emplace(id, Echo, caller.TakeEnds(id), tasks_per_member, spin_ns);
        }
        AwaitReadable(caller.io_descriptor());
        for (const MemberId id : caller.Poll()) {
          engines.erase(id);
          EXPECT_TRUE(caller.RemoveMember(id).empty());
        }
      } while (!engines.empty());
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
        const std::string own = random() % 4 == 0 ? std::to_string(random()) : "";
        const Caller::TicketPtr ticket = Submit(text, own);
        sent.emplace_back(ticket, (own.empty() ? "f" : own) + text,
                          random() % 10 == 0 && caller.Withdraw(*ticket));
      }
      for (const auto& [ticket, text, withdrawn] : sent) {
        ASSERT_EQ(Await(*ticket), withdrawn ? Status::kCancelled : Status::kValue);
        ASSERT_TRUE(ticket->reply.bytes() == (withdrawn ? "" : text));
      }
    }
  }

  size_t tasks_per_member = SIZE_MAX;
  const std::shared_ptr<Function> function = std::make_shared<Function>(Body("f"));
  Caller caller{/*pools_output=*/false};
  std::mutex mutex;
  std::vector<std::jthread> keepers;
};

TEST_P(LaneTest, EveryTaskOfManyThreadsGetsItsOwnReplyAcrossMembers) {
  tasks_per_member = 5000;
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
  const int wakeup = caller.Listen();
  while (caller.TakeUpdates(/*eager=*/true).armed && caller.CountPending() > 0)
    AwaitReadable(wakeup);
  caller.StopListening();
  EXPECT_EQ(last->status, Status::kValue);
  EXPECT_EQ(caller.finished(), 50'000);
}

INSTANTIATE_TEST_SUITE_P(ParkedAndSpinning, LaneTest,
                         testing::Combine(testing::Values(0, 20'000), testing::Values(1, 3)));

TEST(MemberTest, OneThatLeavesGivesUpOnlyItsOwnTaskAndTakesNoMore) {
  Caller caller(/*pools_output=*/false);
  std::vector<Caller::TicketPtr> tickets;
  for (const size_t size : {10, 200'000, 200'001}) {
    tickets.push_back(std::make_shared<Ticket>());
    tickets.back()->function = std::make_shared<Function>(Body("f"));
    tickets.back()->arguments = Body(std::string(size, 'x'));
    caller.Submit(tickets.back());
  }
  const std::array ids{caller.AddMember(), caller.AddMember()};
  Callee staying(caller.TakeEnds(ids[0]));
  Callee leaving(caller.TakeEnds(ids[1]));
  Work work;
  ASSERT_TRUE(staying.TryTake(work));
  ASSERT_TRUE(leaving.TryTake(work));

  EXPECT_EQ(caller.RemoveMember(ids[1]), std::vector{tickets[1]});
  EXPECT_FALSE(leaving.TryTake(work));
  staying.Reply({.task = tickets[0]->number, .kind = Kind::kValue}, Body("done"));
  EXPECT_TRUE(caller.Await(*tickets[0], 0));
  ASSERT_TRUE(staying.TryTake(work));
  EXPECT_EQ(work.arguments.bytes().size(), 200'001);
}

}  // namespace
}  // namespace treadle::lane
