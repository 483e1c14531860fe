// Between payloads and Python objects. All of these throw Python's errors.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/engine/core/job.h"
#include "treadle/v1/payload.pb.h"

namespace treadle::engine {

py::bytes ReadAt(const std::filesystem::path& path, uint64_t offset, uint64_t size);
py::bytes Read(const Job& job, const v1::Data& data);
// `what` completes "cannot load ..." or "cannot pickle ..." in a SerializationError.
// It gives a treadle._pickling.Pickled, for the runner to load. `data`, if given, takes the place
// of the payload's own.
py::object Fetch(const Job& job, const v1::Payload& payload, std::string_view what,
                 const std::string* data = nullptr);
py::bytes Pickle(py::handle value, std::string_view what);
// A result, in the job's codec.
py::bytes Encode(py::handle value);

// Embeds `bytes`, or writes them to a blob. It waits for room in the store, or the job's end.
v1::Payload Store(const Job& job, v1::Codec codec, std::string_view bytes);
// For so many bytes that a report will have the daemon write. It waits in the same way.
void TakeCreditForRow(const Job& job, uint64_t bytes);
// Calls `write` once the store has room for `bytes`; and again if it finds the disk full.
void WriteOnCredit(const Job& job, uint64_t bytes, absl::FunctionRef<absl::Status()> write);
uint64_t SizeOf(const v1::Payload& payload);

// Sends one batch of the job's result. `pairs` is for a MapReduce's.
void SendBatch(Job& job, uint64_t position, uint64_t span, v1::Payload payload, uint64_t pairs = 0);

// Raises OSError unless `status` is OK.
void RaiseIfError(const absl::Status& status);

}  // namespace treadle::engine
