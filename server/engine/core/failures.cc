#include "server/engine/core/failures.h"

#include "server/engine/core/payloads.h"

namespace treadle::engine {

py::object CurrentException() {
  try {
    throw;
  } catch (const py::error_already_set& error) {
    return ValueOf(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return Steal(PyErr_GetRaisedException());
}

v1::Failure Describe(const Job& job, py::handle exception,
                     const std::optional<FailedItem>& failed_item) {
  v1::Failure failure;
  failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
  failure.set_type_name("Exception");
  failure.set_message("the engine could not describe the exception");
  if (failed_item) failure.set_item_index(failed_item->index);
  try {
    py::dict about;
    if (failed_item) about["index"] = job.PublicIndex(failed_item->index);
    if (failed_item && failed_item->item) about["item"] = failed_item->item;
    const py::object it = CallRunner("describe", exception, about);
    if (py::bool_(it.attr("crashed"))) failure.set_kind(v1::FAILURE_KIND_CRASHED);
    failure.set_type_name(it.attr("type_name").cast<std::string>());
    failure.set_message(it.attr("message").cast<std::string>());
    failure.set_traceback(it.attr("traceback").cast<std::string>());
    TakeCreditForRow(job, failure.ByteSizeLong());
    if (const py::object pickled = it.attr("exception"); !pickled.is_none()) {
      *failure.mutable_exception() = Store(job, v1::CODEC_PICKLE, py::bytes(pickled));
    }
    if (failed_item && failed_item->item) return WithItem(job, failure, failed_item->item);
  } catch (const std::exception& error) {
    PySys_FormatStderr("while describing a failure: %s\n", error.what());
  }
  return failure;
}

v1::Failure WithItem(const Job& job, v1::Failure failure, py::handle item) {
  if (const py::object pickled = CallRunner("encode_item", item); !pickled.is_none()) {
    *failure.mutable_item() = Store(job, job.codec(), py::bytes(pickled));
  }
  return failure;
}

v1::Failure UserError::Describe(const Job& job,
                                const std::optional<FailedItem>& failed_item) const {
  v1::Failure failure = engine::Describe(job, exception, failed_item);
  if (timed_out) {
    failure.set_kind(v1::FAILURE_KIND_TIMED_OUT);
    failure.set_message("the item ran past its item_timeout");
    failure.clear_type_name();
    failure.clear_exception();
  }
  return failure;
}

}  // namespace treadle::engine
