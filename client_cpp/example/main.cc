#include <iostream>

#include "treadle/client.h"

// Prints the job's result, or why there is none.
bool Show(const absl::StatusOr<treadle::Job>& job) {
  const absl::StatusOr<treadle::Json> result =
      job.ok() ? job->Result(absl::Now() + absl::Minutes(1)) : job.status();
  if (result.ok()) {
    std::cout << *result << '\n';
  } else if (const auto failure = treadle::FailureOf(result.status())) {
    std::cerr << failure->message << '\n' << failure->traceback;
  } else {
    std::cerr << result.status() << '\n';
  }
  return result.ok();
}

int main() {
  const absl::StatusOr<treadle::Client> client = treadle::Client::Connect();  // $TREADLE_ADDRESS
  if (!client.ok()) {
    std::cerr << client.status() << '\n';
    return 1;
  }
  const bool ok = Show(client->Submit("add", {2, 3})) &&
                  Show(client->Map("square", {1, 2, 3}, {.retries = 2})) &&
                  Show(client->MapReduce({.mapper = "words", .combine = "add"}, {"a b", "b"}));
  return ok ? 0 : 1;
}
