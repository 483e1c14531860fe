// The two calls that each task pays for. They use the C API, since pybind11's dispatch alone would
// cost as much as the rest of a round trip.
#pragma once

#include <memory>
#include <optional>

#include "server/lane/caller.h"
#include "server/lane/python/values.h"

namespace treadle::lane {

// A Caller, which the child of a fork neither uses nor destroys: another thread may have had its
// lock.
class CallerHandle {
 public:
  CallerHandle(bool pools_output, uint64_t max_input_bytes);
  ~CallerHandle();
  CallerHandle(const CallerHandle&) = delete;
  CallerHandle& operator=(const CallerHandle&) = delete;

  bool inherited() const;
  // Raises TreadleError if it is inherited.
  Caller& get() const;
  void CloseInChild() { caller_->CloseInChild(); }
  uint64_t max_input_bytes() const { return max_input_bytes_; }

 private:
  std::unique_ptr<Caller> caller_;
  const uint64_t max_input_bytes_;
  const uint64_t forks_;
};

// The Python class Task, to derive from. Its `result()` waits, and gives a plain value itself; for
// all else it calls `_result`, with the same arguments.
void DefineTaskType(py::module_& module);
// Raises TypeError unless it is a Task.
Ticket& TicketOf(py::handle task);
py::object WrapTicket(py::handle type, py::handle route, std::shared_ptr<CallerHandle> caller,
                      Caller::TicketPtr ticket);

py::capsule WrapFunction(Body body);
// The entry of `cache` for a function: a tuple of what WrapFunction() gave, its guards, and
// anything else. None if there is none, or a guard fails. A guard is (dict, key, value) or (object,
// attribute, value), and holds while that is the very value; which for a missing key is `cache`
// itself.
py::object LookUp(py::handle cache, py::handle function);

// Gives `submit(function, args, kwargs)`. `function` is in `cache`, which counts only while the
// one member of `probes` holds; or it is from WrapFunction(); `args`
// may instead be the list of a pickle's parts. It returns a task of `type`, having called
// `route.start_io_thread()` if need be; or None if it cannot send
// that.
py::object MakeSubmit(std::shared_ptr<CallerHandle> caller, py::handle route, py::handle type,
                      const py::dict& cache, const py::list& probes);

// As Caller::Await(), but detached, to the end of `seconds`, and with Python's signal handlers.
bool Await(Caller& caller, const Ticket& ticket, std::optional<double> seconds,
           uint64_t output_seen = UINT64_MAX);

}  // namespace treadle::lane
