#include "server/engine/core/payloads.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/engine/core/worker.h"
#include "server/posix/fd.h"
#include "server/posix/random.h"
#include "server/posix/shortage.h"

namespace treadle::engine {
namespace {

const PythonModule kPickling("treadle._pickling");

// What a payload's rows take beside its bytes.
constexpr uint64_t kPayloadRowBytes = 128;

absl::Status WriteBlob(const std::filesystem::path& path, std::string_view bytes) {
  const py::gil_scoped_release detached;
  return posix::DespiteShortage([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const posix::Fd file, posix::Open(path, O_WRONLY | O_CREAT | O_EXCL));
    absl::Status status = posix::WriteAll(file.get(), bytes);
    if (!status.ok()) unlink(path.c_str());
    return status;
  });
}

}  // namespace

py::bytes ReadAt(const std::filesystem::path& path, uint64_t offset, uint64_t size) {
  py::bytes bytes = Own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  RaiseIfError([&, buffer = PyBytes_AS_STRING(bytes.ptr())]() -> absl::Status {
    const py::gil_scoped_release detached;
    return posix::ReadFileAt(path, offset, {buffer, size});
  }());
  return bytes;
}

py::bytes Read(const Job& job, const v1::Data& data) {
  if (!data.has_blob()) return {data.has_text() ? data.text() : data.embedded()};
  const v1::BlobRange& range = data.blob();
  return ReadAt(job.engine().BlobPath(range.blob_id()), range.offset(), range.size());
}

py::object Fetch(const Job& job, const v1::Payload& payload, std::string_view what,
                 const std::string* data) {
  const py::list buffers;
  for (const v1::Data& buffer : payload.buffers()) buffers.attr("append")(Read(job, buffer));
  return kPickling.Call("Pickled", data != nullptr ? py::bytes(*data) : Read(job, payload.data()),
                        buffers, what, payload.python_version());
}

py::bytes Pickle(py::handle value, std::string_view what) {
  return kPickling.Call("dump", value, what);
}

py::bytes Encode(py::handle value) { return CallRunner("encode", value); }

v1::Payload Store(const Job& job, v1::Codec codec, std::string_view bytes) {
  v1::Payload payload;
  payload.set_codec(codec);
  payload.set_bundle(job.bundle());
  payload.set_python_version(absl::StrCat(PY_MAJOR_VERSION, ".", PY_MINOR_VERSION));
  // The daemon never sees what goes through a lane, and so would not keep its blobs.
  if (bytes.size() <= wire::kMaxEmbeddedResult || job.is_lane()) {
    TakeCreditForRow(job, bytes.size());
    v1::Data& data = *payload.mutable_data();
    codec == v1::CODEC_JSON ? data.set_text(bytes) : data.set_embedded(bytes);
    return payload;
  }
  v1::BlobRange& range = *payload.mutable_data()->mutable_blob();
  range.set_blob_id(wire::kResultBlobPrefix + posix::RandomHex(16));
  range.set_size(bytes.size());
  WriteOnCredit(job, bytes.size(),
                [&] { return WriteBlob(job.engine().BlobPath(range.blob_id()), bytes); });
  return payload;
}

void TakeCreditForRow(const Job& job, uint64_t bytes) {
  const uint64_t size = bytes + kPayloadRowBytes;
  if (!job.is_lane() && job.engine().credit.Take(job, size)) job.NoteWritten(size);
}

void WriteOnCredit(const Job& job, uint64_t bytes, absl::FunctionRef<absl::Status()> write) {
  absl::Status status = absl::ResourceExhaustedError("the store is full");
  while (job.engine().credit.Take(job, bytes)) {
    status = write();
    if (status.ok()) return job.NoteWritten(bytes);
    job.engine().credit.GiveBack(bytes);
    if (!absl::IsResourceExhausted(status) || Worker::Current() == nullptr ||
        job.context().Wait(concurrent::Clock::now() + concurrent::Seconds(0.5))) {
      break;
    }
  }
  RaiseIfError(status);
}

uint64_t SizeOf(const v1::Payload& payload) {
  uint64_t size = payload.data().embedded().size() + payload.data().blob().size();
  for (const v1::Data& buffer : payload.buffers()) {
    size += buffer.embedded().size() + buffer.blob().size();
  }
  return size;
}

void SendBatch(Job& job, uint64_t position, uint64_t span, v1::Payload payload, uint64_t pairs) {
  job.RequireUnchangedBundle();
  internal::Report report;
  report.mutable_batch()->set_pairs(pairs);
  report.mutable_batch()->set_position(position);
  report.mutable_batch()->set_span(span);
  *report.mutable_batch()->mutable_payload() = std::move(payload);
  report.set_kept(job.spec().has_map());
  if (job.attempt().not_durable()) {
    report.set_sync(internal::SYNC_NEVER);
  } else if (job.spec().has_map_reduce()) {
    report.set_sync(internal::SYNC_BEFORE_SUCCESS);
  }
  job.Send(std::move(report));
}

void RaiseIfError(const absl::Status& status) {
  if (status.ok()) return;
  PyErr_SetObject(absl::IsNotFound(status) ? PyExc_FileNotFoundError : PyExc_OSError,
                  DecodePath(status.message()).ptr());
  throw py::error_already_set();
}

}  // namespace treadle::engine
