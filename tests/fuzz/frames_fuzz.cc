// However a stream is cut into pieces, it gives the same frames.
#include "absl/log/check.h"
#include "server/wire/blob_refs.h"
#include "server/wire/frames.h"
#include "tests/fuzz/input.h"

namespace {

std::vector<std::string> Decode(std::string_view stream, size_t piece) {
  treadle::wire::FrameDecoder decoder;
  std::vector<std::string> frames;
  for (size_t at = 0; at < stream.size(); at += piece) {
    decoder.Append(stream.substr(at, piece));
    while (true) {
      treadle::internal::Reports frame;
      const absl::StatusOr<bool> whole = decoder.Next(frame);
      if (!whole.ok()) return frames;
      if (!*whole) break;
      for (const auto& report : frame.reports()) treadle::wire::BlobIds(report);
      frames.push_back(frame.SerializeAsString());
    }
  }
  return frames;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  const size_t piece = 1 + input.Below(40);
  const std::string stream = input.Rest();
  CHECK(Decode(stream, piece) == Decode(stream, stream.size()));
  return 0;
}
