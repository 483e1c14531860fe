#include "server/concurrent/timer.h"

#include <gtest/gtest.h>

#include <thread>

namespace treadle::concurrent {
namespace {

using std::chrono::hours;

bool HasFired(Timer& timer) {
  auto firing = timer.FireCase();
  return TrySelect({&firing}) == 0;
}

TEST(Timer, FiresOnce) {
  Timer timer;
  EXPECT_FALSE(timer.Set(Clock::now()));
  EXPECT_TRUE(HasFired(timer));
  EXPECT_FALSE(HasFired(timer));
}

TEST(Timer, StoppingDropsAFiringThatIsDue) {
  Timer timer;
  timer.Set(Clock::now());
  EXPECT_TRUE(timer.Set(kNever));
  EXPECT_FALSE(HasFired(timer));
}

TEST(Timer, MissedPeriodsCountAsOneAndKeepTheBeat) {
  Timer timer;
  const Deadline first = Clock::now() - hours(5);
  timer.Set(first, hours(2));
  EXPECT_TRUE(HasFired(timer));
  EXPECT_FALSE(HasFired(timer));
  EXPECT_EQ(timer.next(), first + hours(6));
}

TEST(Timer, ASelectThatIsWaitingFollowsANewTime) {
  class Hastening : public ThreadWaiter {
   public:
    explicit Hastening(Timer& timer) : timer_(timer) {}
    void Park(Deadline deadline) override {
      const std::jthread other([this] { timer_.Set(Clock::now()); });
      ThreadWaiter::Park(deadline);
    }

   private:
    Timer& timer_;
  };
  Timer timer;
  Hastening waiter(timer);
  const Waiter::Scope scope(waiter);
  auto firing = timer.FireCase();
  EXPECT_EQ(Select({&firing}), 0);
}

}  // namespace
}  // namespace treadle::concurrent
