// tests/client_cpp runs each suite against a daemon of its own, which the environment names.
#include "treadle/client.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <numeric>
#include <source_location>
#include <stdexcept>
#include <thread>

namespace treadle {
namespace {

using Code = absl::StatusCode;
using State = JobStatus::State;

std::string Environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return value == nullptr ? "" : value;
}

// Has the Python test act, and waits until it has.
void Ask(const std::string& request) {
  std::cout << "ask: " << request << '\n' << std::flush;
  std::cin.get();
}

template <typename T>
T Must(absl::StatusOr<T> result, std::source_location where = std::source_location::current()) {
  if (result.ok()) return *std::move(result);
  throw std::runtime_error(std::to_string(where.line()) + ": " + result.status().ToString());
}

template <typename T>
testing::AssertionResult Fails(const absl::StatusOr<T>& result, Code code,
                               std::string_view part = "") {
  const absl::Status& status = result.status();
  const bool matches = status.code() == code && status.message().find(part) != std::string::npos &&
                       FailureOf(status).has_value() == (code == Code::kAborted);
  return testing::AssertionResult(matches) << status.ToString();
}

absl::Time Soon() { return absl::Now() + absl::Milliseconds(100); }

Json Numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Json Sorted(Json array) {
  std::sort(array.begin(), array.end());
  return array;
}

Json Drain(ResultStream stream) {
  Json values = Json::array();
  while (const auto item = Must(stream.Next())) values.push_back(item->value);
  return values;
}

class Connected : public testing::Test {
 protected:
  void TearDown() override { Open(); }

  static Json ResultOf(absl::StatusOr<Job> job) { return Must(Must(std::move(job)).Result()); }
  static Failure FailureIn(absl::StatusOr<Job> job) {
    return FailureOf(Must(std::move(job)).Result().status()).value();
  }
  // Lets `hold` return `gate`.
  void Open() const { std::ofstream(gate) << "open"; }

  const Client client = Must(Client::Connect({}, absl::Now() + absl::Seconds(30)));
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::string gate = Environment("FOLDER") + "/" + name;
};

using Calls = Connected;

TEST_F(Calls, TakeArgumentsInEveryForm) {
  EXPECT_EQ(ResultOf(client.Submit("add", {2, 3})), 5);
  EXPECT_EQ(ResultOf(client.Submit("add", {{"a", "é"}, {"b", "!"}})), "é!");
  EXPECT_EQ(ResultOf(client.Submit("add", {{"*", {2}}, {"b", 0.5}})), 2.5);
  EXPECT_EQ(ResultOf(client.Submit("echo")), nullptr);
}

TEST_F(Calls, GiveAnIntegerBeyond64BitsAsItsDigits) {
  EXPECT_EQ(ResultOf(client.Submit("add", {UINT64_MAX, 2})), "18446744073709551617");
  EXPECT_EQ(ResultOf(client.Submit("add", {INT64_MIN, -1})), "-9223372036854775809");
  const Json kept = {UINT64_MAX, INT64_MIN, 1e300, "\" 18446744073709551617"};
  EXPECT_EQ(ResultOf(client.Submit("echo", {{"value", kept}})), kept);
}

TEST_F(Calls, AreFoundByIdWithTheirStatusAndLog) {
  const absl::Time before = absl::Now() - absl::Seconds(1);
  const JobOptions options{.name = "greeting", .meta = {{"n", 7}}, .queue = name, .priority = 3};
  const Job job = Must(client.FindJob(Must(client.Submit("say", {"hello"}, options)).id()));
  EXPECT_EQ(Must(job.Wait()).state, State::kSucceeded);
  const JobStatus status = Must(job.Status());
  EXPECT_EQ(status.kind, JobStatus::Kind::kCall);
  EXPECT_EQ(status.name, "greeting");
  EXPECT_EQ(status.meta, options.meta);
  EXPECT_EQ(status.queue, name);
  EXPECT_EQ(status.priority, 3);
  EXPECT_EQ(status.total, 1);
  EXPECT_TRUE(before < status.submit_time && status.submit_time <= status.start_time &&
              status.start_time <= status.finish_time);
  EXPECT_EQ(Must(job.Logs()), "hello\n");
  EXPECT_FALSE(Must(job.Cancel()));
  EXPECT_TRUE(Fails(job.Stream().Next(), Code::kFailedPrecondition, "Result()"));
  EXPECT_TRUE(Fails(client.FindJob("nothing"), Code::kNotFound));
}

TEST_F(Calls, FailWithTheirTypeMessageAndTraceback) {
  const Job job = Must(client.Submit("invert", {0}));
  EXPECT_TRUE(Fails(job.Result(), Code::kAborted, "ZeroDivisionError: division by zero"));
  const Failure failure = FailureIn(job);
  EXPECT_EQ(failure.kind, Failure::Kind::kException);
  EXPECT_EQ(failure.type_name, "ZeroDivisionError");
  EXPECT_EQ(failure.message, "division by zero");
  EXPECT_NE(failure.traceback.find("in invert"), std::string::npos);
  EXPECT_EQ(Must(job.Wait()).failure.value().traceback, failure.traceback);
}

TEST_F(Calls, TimeOutCrashOrAreCancelled) {
  const absl::Duration brief = absl::Milliseconds(50);
  EXPECT_EQ(FailureIn(client.Submit("hold", {gate}, {.timeout = brief})).kind,
            Failure::Kind::kTimedOut);
  EXPECT_EQ(FailureIn(client.Map("hold", {1, gate}, {.item_timeout = brief * 4})).item_index, 1);
  EXPECT_EQ(FailureIn(client.Submit("crash", {}, {.isolated = true})).kind,
            Failure::Kind::kCrashed);
  const Job job = Must(client.Submit("hold", {gate}));
  EXPECT_TRUE(Must(job.Cancel()));
  EXPECT_EQ(FailureIn(job).kind, Failure::Kind::kCancelled);
}

TEST_F(Calls, OutliveTheCallersDeadline) {
  const Job job = Must(client.Submit("hold", {gate}));
  EXPECT_TRUE(Fails(job.Result(Soon()), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(job.Wait(Soon()), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(job.Wait(absl::InfinitePast()), Code::kDeadlineExceeded));
  Open();
  EXPECT_EQ(Must(job.Result(absl::Now() + absl::Hours(1e8))), gate);
}

TEST_F(Calls, FollowTheirOptions) {
  EXPECT_EQ(ResultOf(client.Submit("succeed_at", {2}, {.retries = 1})), 2);
  const auto draw = [&](const char* seed) {
    return ResultOf(client.Submit("draw", {}, {.seed = seed}));
  };
  EXPECT_EQ(draw("a"), draw("a"));
  EXPECT_NE(draw("a"), draw("b"));
  EXPECT_NE(ResultOf(client.Submit("pid")), ResultOf(client.Submit("pid", {}, {.isolated = true})));
  const JobOptions once{.request_id = name};
  EXPECT_EQ(Must(client.Submit("echo", {1}, once)).id(),
            Must(client.Submit("echo", {1}, once)).id());
  EXPECT_TRUE(Fails(client.Submit("echo", {2}, once), Code::kAlreadyExists));
}

TEST_F(Calls, NeedARegisteredName) {
  EXPECT_EQ(Must(client.Functions()).front(), "add");
  EXPECT_TRUE(Fails(client.Submit("sqare", {1}), Code::kInvalidArgument, "nearest are square"));
  EXPECT_TRUE(Fails(client.Submit(""), Code::kInvalidArgument, "function's name"));
}

TEST_F(Calls, RefuseWhatJsonCannotHold) {
  constexpr Code kInvalid = Code::kInvalidArgument;
  EXPECT_TRUE(Fails(client.Submit("echo", {"\xff"}), kInvalid, "UTF-8 in the arguments"));
  EXPECT_TRUE(Fails(client.Submit("echo", {{"\xff", 1}}), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(client.Submit("echo", {1, Json::binary({1})}), kInvalid, "binary"));
  EXPECT_TRUE(Fails(client.Map("echo", {1, NAN}), kInvalid, "NaN or an infinity in item 1"));
  EXPECT_TRUE(Fails(client.Submit("echo", {}, {.meta = INFINITY}), kInvalid, "in meta"));
  EXPECT_TRUE(Fails(client.Submit("echo", {}, {.name = "\xff"}), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(client.Submit("\xff"), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(client.FindJob("\xff"), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(client.Results("\xff").Take(), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(client.Submit("echo", 1), kInvalid, "an array or an object"));
  EXPECT_TRUE(Fails(client.Map("echo", "abc"), kInvalid, "an array"));
  EXPECT_TRUE(Fails(client.Submit("echo", {}, {.timeout = {}}), kInvalid, "positive"));
  EXPECT_TRUE(Fails(client.Map("echo", {1}, {.max_errors = 1}), kInvalid, "max_errors"));

  const auto nested = [](int levels) {
    return Json::parse(std::string(levels, '[') + std::string(levels, ']'));
  };
  EXPECT_EQ(ResultOf(client.Map("echo", nested(64))), nested(64));
  EXPECT_TRUE(Fails(client.Map("echo", nested(65)), Code::kResourceExhausted, "64 levels"));
  EXPECT_TRUE(Fails(client.Submit("echo", nested(100'000)), Code::kResourceExhausted));
}

TEST_F(Calls, ComeFromManyThreadsAtOnce) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([this] {
      for (int i = 0; i < 20; ++i) EXPECT_EQ(ResultOf(client.Submit("square", {i})), i * i);
    });
  }
}

using Maps = Connected;

TEST_F(Maps, KeepTheInputsOrder) {
  EXPECT_EQ(ResultOf(client.Map("square", {1, 2, 3})), Json({1, 4, 9}));
  EXPECT_EQ(ResultOf(client.Map("square", Json::array())), Json::array());
  const Json numbers = Numbers(50'000);
  EXPECT_TRUE(Drain(Must(client.Map("echo", numbers)).Stream()) == numbers);
}

TEST_F(Maps, StreamWhileRunningAndPastADeadline) {
  ResultStream stream = Must(client.Map("hold", {1, gate})).Stream();
  EXPECT_EQ(Must(stream.Next()).value().value, 1);
  EXPECT_TRUE(Fails(stream.Next(Soon()), Code::kDeadlineExceeded));
  Open();
  EXPECT_EQ(Must(stream.Next()).value().index, 1);
  EXPECT_FALSE(Must(stream.Next()));
  EXPECT_FALSE(Must(stream.Next()));
}

TEST_F(Maps, FailSkipOrReturnAnItemsError) {
  const Json items = {1, 0, 2};
  const Job failed = Must(client.Map("invert", items));
  EXPECT_EQ(FailureIn(failed).item_index, 1);
  ResultStream cut_short = failed.Stream();
  auto last = cut_short.Next();
  if (last.ok()) last = cut_short.Next();
  EXPECT_TRUE(Fails(last, Code::kAborted, "ZeroDivisionError"));

  const Job skipped = Must(client.Map("invert", items, {.on_error = OnError::kSkip}));
  EXPECT_EQ(Must(skipped.Result()), Json({1, 0.5}));
  EXPECT_EQ(Must(skipped.Errors()).at(0).item_index, 1);
  ResultStream gapped = skipped.Stream();
  EXPECT_EQ(Must(gapped.Next()).value().index, 0);
  EXPECT_EQ(Must(gapped.Next()).value().index, 2);

  const Job returned = Must(client.Map("invert", items, {.on_error = OnError::kReturn}));
  EXPECT_EQ(Must(returned.Result()), Json({1, nullptr, 0.5}));
  ResultStream stream = returned.Stream();
  EXPECT_FALSE(Must(stream.Next()).value().failure);
  EXPECT_EQ(Must(stream.Next()).value().failure.value().type_name, "ZeroDivisionError");

  const JobOptions strict{.on_error = OnError::kSkip, .max_errors = 0};
  EXPECT_EQ(Must(Must(client.Map("invert", items, strict)).Wait()).state, State::kFailed);
}

TEST_F(Maps, ReduceByKey) {
  const Json lines = {"a b", "b", "c b"};
  const Json counts = Json::parse(R"([["a", 1], ["b", 3], ["c", 1]])");
  const Job job = Must(client.MapReduce({.mapper = "words", .combine = "add"}, lines));
  EXPECT_EQ(Sorted(Drain(job.Stream())), counts);
  EXPECT_EQ(Sorted(Must(job.Result())), counts);
  EXPECT_EQ(ResultOf(client.MapReduce({.mapper = "words"}, {"a a"})).dump(), R"([["a",[1,1]]])");
  EXPECT_EQ(ResultOf(client.MapReduce({.mapper = "as_key", .reduce = "hold_key"}, {7, 7})).dump(),
            "[[7,2]]");
  EXPECT_TRUE(Fails(Must(client.MapReduce({.mapper = "words"}, {1})).Stream().Next(),
                    Code::kAborted, "AttributeError"));
}

using Sizes = Connected;

TEST_F(Sizes, BeyondAMessageTravelAsBlobs) {
  const std::string half(9 << 20, 'x');
  const Job twice = Must(client.Submit("add", {half, half.substr(0, 6 << 20)}));
  EXPECT_EQ(Must(twice.Result()).get_ref<const std::string&>().size(), 15 << 20);

  Json items = Json::array();
  for (int i = 0; i < 2000; ++i) items.push_back(std::to_string(i) + std::string(1000, 'y'));
  // With its brackets and quotes it fills a block, so it cannot join the items before it.
  items.push_back(std::string((16 << 20) - 4, 'z'));
  items.push_back("last");
  EXPECT_TRUE(ResultOf(client.Map("echo", items)) == items);
}

TEST_F(Sizes, BeyondALimitAreRefused) {
  const std::string big(8 << 20, 'x');
  EXPECT_TRUE(Fails(client.Submit("add", {big, big}), Code::kResourceExhausted, "the arguments"));
  EXPECT_TRUE(Fails(client.Map("echo", {1, big + big}), Code::kResourceExhausted, "item 1"));
  EXPECT_TRUE(Fails(client.Map("echo", {big, big, big}), Code::kResourceExhausted, "job's input"));
}

using Queues = Connected;

TEST_F(Queues, DeliverUntilAcknowledged) {
  ResultQueue queue = client.Results(name);
  EXPECT_FALSE(Must(queue.Take(Soon())));
  const Job job = Must(client.Submit("add", {1, 2}, {.queue = name}));
  EXPECT_EQ(Must(Must(queue.Take()).value().Result()), 3);
  EXPECT_TRUE(job.Nack(absl::Milliseconds(10)).ok());
  EXPECT_EQ(Must(queue.Take()).value().id(), job.id());
  EXPECT_EQ(Must(job.Status()).deliveries, 2);
  EXPECT_TRUE(job.Ack().ok());
  queue = client.Results(name);
  EXPECT_FALSE(Must(queue.Take(Soon())));
}

TEST_F(Queues, HoldAJobUntilTheLeaseOrTheConsumerEnds) {
  const Job job = Must(client.Submit("echo", {}, {.queue = name}));
  Must(job.Wait());
  ResultQueue leased = client.Results(name, absl::Milliseconds(50));
  {
    ResultQueue holder = client.Results(name);
    EXPECT_TRUE(Must(holder.Take(absl::InfinitePast())));
    EXPECT_FALSE(Must(holder.Take(Soon())));
    EXPECT_FALSE(Must(leased.Take(Soon())));
  }
  EXPECT_EQ(Must(leased.Take()).value().id(), job.id());
  EXPECT_EQ(Must(client.Results(name).Take()).value().id(), job.id());
}

TEST_F(Queues, AreSharedByThreads) {
  ResultQueue queue = client.Results(name);
  Json taken = Numbers(8);
  {
    std::vector<std::jthread> threads;
    for (Json& slot : taken) {
      threads.emplace_back([&] { slot = Must(Must(queue.Take()).value().Result()); });
    }
    for (int i = 0; i < 8; ++i) Must(client.Submit("square", {i}, {.queue = name}));
  }
  EXPECT_EQ(Sorted(taken), Json({0, 1, 4, 9, 16, 25, 36, 49}));
}

// Each way to the daemon has its own test in test_cpp_sdk.py, which says what "disturb" does.
using Network = Connected;

TEST_F(Network, AWaitOutlastsADisturbance) {
  const Client hasty = Must(Client::Connect({.outage_limit = absl::Seconds(6)}));
  ResultStream stream = Must(hasty.Map("hold", {1, gate})).Stream();
  EXPECT_EQ(Must(stream.Next()).value().value, 1);
  Ask("disturb");
  Open();
  EXPECT_EQ(Drain(std::move(stream)), Json::array({gate}));
}

TEST_F(Network, AFrozenDaemonIsAnOutage) {
  const Client hasty = Must(Client::Connect({.outage_limit = absl::Seconds(1)}));
  const Job job = Must(hasty.Submit("hold", {gate}));
  Ask("freeze");
  const absl::Time began = absl::Now();
  std::jthread upload([&] {
    EXPECT_TRUE(Fails(hasty.Submit("echo", {std::string(8 << 20, 'x')}), Code::kUnavailable));
  });
  EXPECT_TRUE(Fails(job.Result(), Code::kUnavailable, "no daemon answers"));
  upload.join();
  EXPECT_LT(absl::Now() - began, absl::Seconds(6));
  Ask("thaw");
  Open();
  EXPECT_EQ(Must(job.Result()), gate);
}

using Restarts = Connected;

TEST_F(Restarts, AreRiddenOutInMidWait) {
  const Json items = {1, gate, 3};
  const Job job = Must(client.Map("hold", items, {.queue = name}));
  ResultStream stream = job.Stream();
  EXPECT_EQ(Must(stream.Next()).value().value, 1);
  const std::jthread result([&] { EXPECT_EQ(Must(job.Result()), items); });
  const std::jthread wait([&] { EXPECT_EQ(Must(job.Wait()).state, State::kSucceeded); });
  const std::jthread take(
      [&] { EXPECT_EQ(Must(client.Results(name).Take()).value().id(), job.id()); });
  EXPECT_TRUE(Fails(stream.Next(Soon()), Code::kDeadlineExceeded));
  Ask("kill");
  const std::jthread submit([&] { EXPECT_EQ(ResultOf(client.Submit("add", {1, 2})), 3); });
  Open();
  Ask("start");
  EXPECT_EQ(Drain(std::move(stream)), Json({gate, 3}));
}

TEST_F(Restarts, AreRiddenOutThoughTheDaemonAtFirstRefusesTheConnection) {
  Ask("kill");
  const std::jthread submit([&] { EXPECT_EQ(ResultOf(client.Submit("add", {1, 2})), 3); });
  EXPECT_TRUE(Fails(Client::Connect({}, Soon()), Code::kUnavailable));
  Ask("start_and_refuse");
}

TEST_F(Restarts, VoidAMapReducesEarlierPairs) {
  Json keys = Numbers(50'000);
  keys.push_back(gate);
  Json pairs = Json::array();
  for (const Json& key : keys) pairs.push_back(Json::array({key, 1}));
  const Job job = Must(client.MapReduce({.mapper = "as_key", .reduce = "hold_key"}, keys));
  const std::jthread result([&] { EXPECT_TRUE(Sorted(Must(job.Result())) == pairs); });
  ResultStream stream = job.Stream();
  Ask("await_batches " + job.id());
  EXPECT_TRUE(Fails(stream.Next(Soon()), Code::kDeadlineExceeded));
  Ask("kill");
  Open();
  Ask("start");
  EXPECT_TRUE(Sorted(Drain(std::move(stream))) == pairs);
}

TEST_F(Restarts, AreAwaitedOnlyUpToTheLimitOrTheDeadline) {
  const Job job = Must(client.Map("square", {3}));
  const Client hasty = Must(Client::Connect({.outage_limit = absl::Milliseconds(100)}));
  ResultStream stream = job.Stream();
  Ask("kill");
  EXPECT_TRUE(Fails(hasty.FindJob(job.id()), Code::kUnavailable, "no daemon answers at unix:"));
  EXPECT_TRUE(Fails(stream.Next(Soon()), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(Client::Connect({}, Soon()), Code::kUnavailable));
  Ask("start");
  EXPECT_EQ(Drain(std::move(stream)), Json::array({9}));
}

TEST_F(Restarts, OrAFrozenDaemonHoldNoCallPastItsDeadline) {
  const Job job = Must(client.Submit("echo", {}, {.queue = name}));
  Must(job.Wait());
  ResultQueue queue = client.Results(name);
  Ask("freeze");
  EXPECT_TRUE(Fails(job.Status(Soon()), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(client.Submit("echo", {}, {}, Soon()), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(queue.Take(Soon()), Code::kDeadlineExceeded));
  Ask("thaw");
  EXPECT_EQ(Must(queue.Take()).value().id(), job.id());
}

using LostAnswers = Connected;

TEST_F(LostAnswers, AreAskedForAgain) {
  EXPECT_EQ(ResultOf(client.Submit("echo", {"lose the answer"})), "lose the answer");
}

using Pickles = Connected;

TEST_F(Pickles, AreNeverDecoded) {
  const Job job = Must(client.FindJob(Environment("JOB")));
  EXPECT_EQ(Must(job.Wait()).state, State::kSucceeded);
  EXPECT_TRUE(Fails(job.Result(), Code::kFailedPrecondition, "never decodes a pickle"));
}

using Access = Connected;

TEST_F(Access, NeedsTheRightToken) {
  EXPECT_EQ(ResultOf(client.Submit("add", {2, 3})), 5);
  EXPECT_TRUE(Fails(Client::Connect({.token = "wrong"}), Code::kUnauthenticated));
  EXPECT_TRUE(Fails(Client::Connect({.token = "a\nb"}), Code::kInvalidArgument, "printable"));
}

TEST_F(Access, NeedsAnAddressAndCertificatesThatMakeSense) {
  for (const char* address : {"localhost", "127.0.0.1:", "unix:"}) {
    EXPECT_TRUE(Fails(Client::Connect({.address = address}), Code::kInvalidArgument, "HOST:PORT"));
  }
  EXPECT_TRUE(Fails(Client::Connect({.ca_file = gate}), Code::kInvalidArgument, gate));
  EXPECT_TRUE(Fails(Client::Connect({.ca_file = Environment("OTHER_CA_FILE")}, Soon()),
                    Code::kUnavailable));
}

}  // namespace
}  // namespace treadle
