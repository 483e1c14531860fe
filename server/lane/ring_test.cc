#include "server/lane/ring.h"

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <random>
#include <thread>

#include "server/lane/system.h"

namespace treadle::lane {
namespace {

using Found = RingReader::Found;

std::string BodyFor(uint64_t task) {
  std::minstd_rand random(task + 1);
  random.discard(2);
  const size_t size = random() % 64 == 0 ? random() % (Ring::kMaxBody + 1) : random() % 100;
  return std::string(size, static_cast<char>(task));  // NOLINT(modernize-return-braced-init-list)
}

class RingTest : public testing::Test {
 protected:
  static std::unique_ptr<Ring> NewRing() {
    auto ring = std::make_unique<Ring>();
    ring->salt = 0x1234'5678'9abc;
    return ring;
  }

  // Passes over padding and what was withdrawn.
  bool Read() {
    while (reader.HasMessage()) {
      const Found found = reader.Peek(envelope, body);
      if (found != Found::kNothing && reader.Take() && found == Found::kMessage) return true;
    }
    return false;
  }

  const std::unique_ptr<Ring> ring = NewRing();
  RingWriter writer{*ring};
  RingReader reader{*ring};
  Envelope envelope;
  std::string body;
};

TEST_F(RingTest, BehavesAsAQueueFromWhichUnreadTasksCanBeWithdrawn) {
  std::minstd_rand random(1);                       // NOLINT(bugprone-random-generator-seed)
  std::deque<std::pair<uint64_t, uint64_t>> model;  // Tasks, and their positions.
  size_t times_full = 0;
  for (uint64_t task = 0; task < 100'000; ++task) {
    const bool filling = task / 5000 % 2 == 0;
    if (random() % 8 < (filling ? 6U : 2U)) {
      const std::string sent = BodyFor(task);
      const bool has_room = writer.HasRoom(sent.size());
      if (has_room)
        model.emplace_back(task, writer.Write({.task = task, .kind = Kind::kTask}, sent));
      times_full += has_room ? 0 : 1;
    } else if (random() % 4 == 0 && !model.empty()) {
      const auto victim = model.begin() + static_cast<int64_t>(random() % model.size());
      ASSERT_TRUE(writer.Withdraw(victim->second));
      model.erase(victim);
    } else if (model.empty()) {
      ASSERT_FALSE(Read());
    } else {
      ASSERT_TRUE(Read());
      ASSERT_EQ(envelope.task, model.front().first);
      ASSERT_EQ(body, BodyFor(envelope.task));
      ASSERT_FALSE(writer.Withdraw(model.front().second));
      model.pop_front();
    }
  }
  EXPECT_GT(times_full, 0);
}

TEST_F(RingTest, EachTaskIsEitherReadOrWithdrawnWhileBothEndsRace) {
  constexpr uint64_t kTasks = 100'000;
  std::vector<uint64_t> kept;
  std::jthread writing([&] {
    for (uint64_t task = 0; task <= kTasks; ++task) {
      const std::string sent = BodyFor(task);
      while (!writer.HasRoom(sent.size())) std::this_thread::yield();
      const uint64_t position = writer.Write({.task = task, .kind = Kind::kTask}, sent);
      if (task % 3 != 2 || !writer.Withdraw(position)) kept.push_back(task);
    }
  });
  std::vector<uint64_t> read;
  while (read.empty() || read.back() != kTasks) {
    if (!Read()) continue;
    EXPECT_EQ(body, BodyFor(envelope.task));
    read.push_back(envelope.task);
  }
  writing.join();
  EXPECT_EQ(read, kept);
}

TEST_F(RingTest, OfTwoReadersThatHaveSeenATaskOnlyOneTakesIt) {
  RingReader other(*ring);
  writer.Write({.task = 1, .kind = Kind::kTask}, "first");
  writer.Write({.task = 2, .kind = Kind::kTask}, "second");
  ASSERT_EQ(other.Peek(envelope, body), Found::kMessage);
  ASSERT_TRUE(Read());
  EXPECT_EQ(body, "first");
  EXPECT_FALSE(other.Take());
  ASSERT_EQ(other.Peek(envelope, body), Found::kMessage);
  EXPECT_EQ(body, "second");
}

TEST_F(RingTest, AReaderThatDiesWithATaskHoldsNobodyUp) {
  writer.Write({.task = 1, .kind = Kind::kTask}, "first");
  writer.Write({.task = 2, .kind = Kind::kTask}, "second");
  ASSERT_TRUE(Read());
  ring->cursor = 0;  // As if it had died between its claim and this.
  ASSERT_TRUE(Read());
  EXPECT_EQ(body, "second");
}

TEST_F(RingTest, RubbishIsRefusedOrReadFromInsideTheRing) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  size_t refusals = 0;
  for (int round = 0; round < 400; ++round) {
    const std::unique_ptr<Ring> fresh = NewRing();
    RingWriter liar(*fresh);
    RingReader victim(*fresh);
    liar.Write({.kind = Kind::kTask}, "");
    // All of the header but its stamp.
    for (size_t at = 8; at < 64; ++at)
      fresh->bytes[at] = static_cast<char>(random() % 6 == 0 ? random() : 0);
    try {
      victim.Peek(envelope, body);
      EXPECT_LE(body.size(), Ring::kMaxBody);
    } catch (const ProtocolError&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace treadle::lane
