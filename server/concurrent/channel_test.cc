#include "server/concurrent/channel.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "server/concurrent/wait_group.h"

namespace treadle::concurrent {
namespace {

using std::chrono_literals::operator""ms;

// Runs `body` on a thread, and returns once that has parked.
std::jthread StartAndAwaitParking(std::function<void()> body) {
  struct Announcing : ThreadWaiter {
    void Park(Deadline deadline) override {
      parked->Close();
      ThreadWaiter::Park(deadline);
    }
    std::shared_ptr<Channel<int>> parked;
  };
  auto parked = std::make_shared<Channel<int>>();
  std::jthread thread([parked, body = std::move(body)] {
    Announcing waiter;
    waiter.parked = parked;
    const Waiter::Scope scope(waiter);
    body();
  });
  parked->Receive();
  return thread;
}

TEST(Channel, RendezvousNeedsAWaitingPartner) {
  Channel<std::unique_ptr<int>> channel;
  EXPECT_FALSE(channel.TrySend(std::make_unique<int>(1)));
  const std::jthread receiver = StartAndAwaitParking([&] { EXPECT_EQ(**channel.Receive(), 2); });
  EXPECT_TRUE(channel.TrySend(std::make_unique<int>(2)));
}

TEST(Channel, MoreCapacityAdmitsWaitingSendersAndLessDropsNothing) {
  Channel<int> channel(1);
  channel.Send(1);
  std::jthread sender = StartAndAwaitParking([&] { EXPECT_TRUE(channel.Send(2)); });
  channel.SetCapacity(2);
  sender.join();
  channel.SetCapacity(1);
  EXPECT_EQ(channel.Receive(), 1);
  EXPECT_FALSE(channel.TrySend(3));
  EXPECT_EQ(channel.Receive(), 2);
}

TEST(Channel, AWaiterThatGivesUpStillTakesWhatIsReady) {
  struct Quitter : ThreadWaiter {
    bool GivesUp() override { return true; }
  } quitter;
  const Waiter::Scope scope(quitter);
  Channel<int> channel(1);
  EXPECT_TRUE(channel.Send(1));
  EXPECT_FALSE(channel.Send(2));
  EXPECT_EQ(channel.Receive(), 1);
  EXPECT_EQ(channel.Receive(), std::nullopt);
}

TEST(Channel, AWaitingSenderQueuesBehindTheBuffer) {
  Channel<int> channel(1);
  channel.Send(1);
  const std::jthread sender = StartAndAwaitParking([&] { EXPECT_TRUE(channel.Send(2)); });
  EXPECT_EQ(channel.Receive(), 1);
  EXPECT_EQ(channel.TryReceive(), 2);
}

TEST(Channel, CloseFailsWaitersButKeepsTheBuffer) {
  Channel<int> full(1);
  Channel<int> empty(1);
  full.Send(1);
  const std::jthread sender = StartAndAwaitParking([&] { EXPECT_FALSE(full.Send(2)); });
  const std::jthread receiver = StartAndAwaitParking([&] { EXPECT_FALSE(empty.Receive()); });
  full.Close();
  empty.Close();
  EXPECT_EQ(full.Receive(), 1);
  EXPECT_EQ(full.Receive(), std::nullopt);
}

TEST(Channel, TheBufferTypeDecidesTheOrder) {
  struct LargestFirst : std::priority_queue<int> {
    int front() const { return top(); }
  };
  Channel<int, LargestFirst> channel(kUnbounded);
  for (const int value : {1, 3, 2}) channel.Send(value);
  for (const int value : {3, 2, 1}) EXPECT_EQ(channel.Receive(), value);
}

TEST(Channel, BehavesLikeABoundedQueue) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const size_t capacity = random() % 5;
    Channel<int> channel(capacity);
    std::deque<int> model;
    for (int step = 0; step < 200; ++step) {
      if (step == 150) channel.Close();
      if (random() % 2 == 0) {
        const bool fits = step < 150 && model.size() < capacity;
        ASSERT_EQ(channel.TrySend(step), fits);
        if (fits) model.push_back(step);
      } else if (model.empty()) {
        ASSERT_EQ(channel.TryReceive(), std::nullopt);
      } else {
        ASSERT_EQ(channel.TryReceive(), model.front());
        model.pop_front();
      }
    }
  }
}

TEST(Select, TakesTheDefaultOrTimesOutWhenNothingIsReady) {
  Channel<int> channel;
  auto receiving = channel.ReceiveCase();
  EXPECT_EQ(TrySelect({&receiving, nullptr}), kNoCase);
  const Deadline deadline = Clock::now() + 5ms;
  EXPECT_EQ(Select({&receiving}, deadline), kNoCase);
  EXPECT_GE(Clock::now(), deadline);
  EXPECT_FALSE(channel.TrySend(1)) << "the abandoned case still takes values";
}

TEST(Select, DoesNotPairWithItself) {
  Channel<int> channel;
  auto sending = channel.SendCase(1);
  auto receiving = channel.ReceiveCase();
  EXPECT_EQ(Select({&sending, &receiving}, Clock::now() + 1ms), kNoCase);
}

TEST(Select, IsFairAmongReadyCases) {
  Channel<int> closed;
  Channel<int> idle;
  closed.Close();
  std::array<int, 4> chosen{};
  for (int round = 0; round < 9000; ++round) {
    auto first = closed.ReceiveCase();
    auto never = idle.ReceiveCase();
    auto second = closed.ReceiveCase();
    auto third = closed.ReceiveCase();
    ++chosen.at(Select({&first, &never, &second, &third}));
  }
  EXPECT_EQ(chosen[1], 0);
  // Nine standard deviations.
  for (const int index : {0, 2, 3}) EXPECT_NEAR(chosen.at(index), 3000, 400);
}

void DrainBoth(Channel<int>& first, Channel<int>& second, std::vector<std::atomic<int>>& seen) {
  for (std::array open{true, true}; open[0] || open[1];) {
    auto from_first = first.ReceiveCase();
    auto from_second = second.ReceiveCase();
    const int index = Select({open[0] ? &from_first : nullptr, open[1] ? &from_second : nullptr});
    open.at(index) = from_first.value || from_second.value;
    if (from_first.value) ++seen[*from_first.value];
    if (from_second.value) ++seen[*from_second.value];
  }
}

class SelectStress : public testing::TestWithParam<std::tuple<int, size_t>> {};

TEST_P(SelectStress, DeliversEveryValueExactlyOnce) {
  const auto [workers, capacity] = GetParam();
  constexpr int kEach = 2000;
  Channel<int> left(capacity);
  Channel<int> right(capacity);
  std::vector<std::atomic<int>> seen(static_cast<size_t>(workers) * kEach);
  WaitGroup senders;
  senders.Add(workers);
  {
    std::vector<std::jthread> threads;
    for (int worker = 0; worker < workers; ++worker) {
      threads.emplace_back([&, worker] {
        for (int value = worker * kEach; value < (worker + 1) * kEach;) {
          auto to_left = left.SendCase(value);
          auto to_right = right.SendCase(value);
          // Short deadlines race with the receivers' claims.
          if (Select({&to_left, &to_right}, Clock::now() + Seconds(2e-5)) != kNoCase) ++value;
        }
        senders.Done();
      });
      threads.emplace_back([&] { DrainBoth(right, left, seen); });
    }
    senders.Wait();
    left.Close();
    right.Close();
  }
  for (const std::atomic<int>& count : seen) ASSERT_EQ(count, 1);
}

INSTANTIATE_TEST_SUITE_P(WorkersAndCapacities, SelectStress,
                         testing::Combine(testing::Values(1, 2, 8), testing::Values(0, 3)));

}  // namespace
}  // namespace treadle::concurrent
