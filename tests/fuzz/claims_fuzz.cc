// Whatever records a claim log holds, a member gets only units that it was offered, or an error.
#include <cstring>
#include <fstream>

#include "absl/log/check.h"
#include "server/engine/core/claim_log.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using treadle::engine::ClaimLog;
  using treadle::engine::RangeSet;
  const std::filesystem::path path = "build/fuzz/claims.input";
  std::string bytes(4096, '\0');  // The header, which starts with the records' length.
  std::memcpy(bytes.data(), &size, sizeof(size));
  std::ofstream(path, std::ios::binary) << bytes.append(data, data + size);
  try {
    ClaimLog log(path, /*member=*/1, /*lost=*/{0});
    log.Enter([] { return ClaimLog::Opening(); });
    log.TakeOverUnsettled();
    const uint64_t offered = log.CountUnclaimed();
    uint64_t claimed = 0;
    const auto first_range = [](const RangeSet& left) { return left.Front(left.size()); };
    while (const auto units = log.Claim(first_range)) claimed += units->size();
    CHECK(claimed == offered);
    log.Settle("");
    CHECK(log.Check() != ClaimLog::Status::kHasWork);
    CHECK(!log.HasUnsettledClaims());
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
