#include "server/api/stream_relay.h"

#include <gtest/gtest.h>

#include "server/api/call.h"

namespace treadle::api {
namespace {

class StreamRelayTest : public testing::Test {
 protected:
  absl::Status Send(const std::string& value, bool closed = false) {
    v1::StreamNews news;
    news.add_values(value);
    news.set_closed(closed);
    return relay.Send(StreamRelay::kOpener, news);
  }

  v1::OpenStreamResponse Collect() {
    v1::OpenStreamResponse response;
    relay.Collect(StreamRelay::kJoiner, response);
    return response;
  }

  StreamRelay relay;
};

TEST_F(StreamRelayTest, ASideIsTakenOnceAndWokenForNews) {
  int wakes = 0;
  ASSERT_TRUE(relay.Enter(StreamRelay::kJoiner, [&] { ++wakes; }).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(relay.Enter(StreamRelay::kJoiner, [] {})));
  ASSERT_TRUE(Send("a").ok());
  EXPECT_EQ(wakes, 1);
}

TEST_F(StreamRelayTest, TheEndComesOnlyAfterTheLastValue) {
  ASSERT_TRUE(Send(std::string(kResponseTarget, 'x')).ok());
  ASSERT_TRUE(Send("last", /*closed=*/true).ok());
  relay.Leave(StreamRelay::kOpener);

  const v1::OpenStreamResponse first = Collect();
  EXPECT_EQ(first.news().values_size(), 1);
  EXPECT_FALSE(first.news().closed() || first.left());
  const v1::OpenStreamResponse second = Collect();
  EXPECT_EQ(second.news().values(0), "last");
  EXPECT_TRUE(second.news().closed() && second.left());
}

TEST_F(StreamRelayTest, TheBacklogIsBoundedAndCollectingMakesRoom) {
  const std::string value(size_t{7} << 20, 'x');
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(Send(value).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Send(value)));
  Collect();
  EXPECT_TRUE(Send(value).ok());
}

}  // namespace
}  // namespace treadle::api
