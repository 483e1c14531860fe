// treadle_lane, the Python client's extension. treadle/_backends/extension.py describes it.
#include <pybind11/stl.h>

#include <system_error>

#include "server/lane/client/pairs.h"
#include "server/lane/client/probes.h"
#include "server/lane/client/task.h"

namespace treadle::lane {
namespace {

using Handle = std::shared_ptr<CallerHandle>;

// A method of Caller for one ticket, as one of the handle's for a task.
template <auto Method>
auto ForTask(const CallerHandle& handle, py::handle task) {
  return (handle.get().*Method)(TicketOf(task));
}

py::list Wrap(const Handle& handle, py::handle route, py::handle type,
              std::vector<Caller::TicketPtr> tickets) {
  py::list tasks;
  for (Caller::TicketPtr& ticket : tickets)
    tasks.append(WrapTicket(type, route, handle, std::move(ticket)));
  return tasks;
}

py::tuple Unpack(const Body& body) { return py::make_tuple(Decode(body), IsPickle(body)); }

const char* StatusOf(py::handle task) {
  static constexpr std::array kNames{"pending", "value", "failure", "cancelled", "elsewhere"};
  const Ticket& ticket = TicketOf(task);
  const Status status = ticket.status;
  return status == Status::kValue && IsPickle(ticket.reply) ? "pickle"
                                                            : kNames[static_cast<size_t>(status)];
}

py::tuple Outcome(py::handle task) {
  const Ticket& ticket = TicketOf(task);
  const Status status = ticket.status;
  if (status == Status::kPending) throw py::value_error("the task has no outcome yet");
  py::object content = py::none();
  if (status == Status::kValue) content = Decode(ticket.reply);
  if (status == Status::kFailure) content = py::bytes(ticket.reply.bytes());
  if (status == Status::kElsewhere) content = *static_cast<py::object*>(ticket.elsewhere.get());
  return py::make_tuple(StatusOf(task), content);
}

py::tuple Times(py::handle task) {
  const Ticket& ticket = TicketOf(task);
  const Envelope ending = ticket.status == Status::kPending ? Envelope() : ticket.ending;
  return py::make_tuple(ticket.submitted_ns, ending.time_ns, ending.seconds);
}

void DefineCaller(py::module_& module) {
  py::class_<CallerHandle, Handle>(module, "Caller", py::module_local())
      .def(py::init<bool, uint64_t>())
      .def("make_submit", &MakeSubmit)
      .def("wait",
           [](const CallerHandle& it, py::handle task, std::optional<double> seconds,
              std::optional<uint64_t> output_seen) {
             const Ticket& ticket = TicketOf(task);
             return ticket.status != Status::kPending ||
                    Await(it.get(), ticket, seconds, output_seen.value_or(UINT64_MAX));
           })
      .def("has_started", &ForTask<&Caller::HasStarted>)
      .def("withdraw", &ForTask<&Caller::Withdraw>)
      .def("cancel", &ForTask<&Caller::Cancel>)
      .def("watch", &ForTask<&Caller::Watch>)
      .def("output",
           [](const CallerHandle& it, py::handle task) {
             const auto [offset, text] = it.get().Output(TicketOf(task));
             return py::make_tuple(offset, py::bytes(text));
           })
      .def("listen", [](const CallerHandle& it) { return it.get().Listen(); })
      .def("stop_listening", [](const CallerHandle& it) { it.get().StopListening(); })
      .def("take_news",
           [](const CallerHandle& it, bool eager) {
             const Caller::Updates updates = it.get().TakeUpdates(eager);
             return py::make_tuple(updates.finished, updates.has_output, updates.armed);
           })
      .def("take_output", [](const CallerHandle& it) { return py::bytes(it.get().TakeOutput()); })
      .def("finish", [](const CallerHandle& it, bool withdraw) { it.get().Finish(withdraw); })
      .def("count_pending", [](const CallerHandle& it) { return it.get().CountPending(); })
      .def("shut", [](const CallerHandle& it) { it.get().Shut(); })
      .def("forsake", &CallerHandle::CloseInChild)
      .def("add_member", [](const CallerHandle& it) { return it.get().AddMember(); })
      .def("take_ends",
           [](const CallerHandle& it, MemberId member) {
             Ends far = it.get().TakeEnds(member);
             std::vector<int> descriptors;
             for (Fd* each : far.All()) descriptors.push_back(each->Release());
             return descriptors;
           })
      .def("io_descriptor", [](const CallerHandle& it) { return it.get().io_descriptor(); })
      .def("wake_io_thread", [](const CallerHandle& it) { it.get().WakeIoThread(); })
      .def("wake_io_thread_above",
           [](const CallerHandle& it, size_t pending) { it.get().WakeIoThreadAbove(pending); })
      .def("poll", [](const CallerHandle& it) { return it.get().Poll(); })
      .def("remove_member",
           [](const Handle& it, MemberId member, py::handle route, py::handle type) {
             return Wrap(it, route, type, it->get().RemoveMember(member));
           })
      .def("take_queued",
           [](const Handle& it, py::handle route, py::handle type) {
             return Wrap(it, route, type, it->get().TakeQueued());
           })
      // Only Tasks hold a ticket from then on, so the object is let go by a thread that is
      // attached.
      .def("divert",
           [](const CallerHandle& it, py::handle task, py::object to) {
             it.get().Divert(TicketOf(task), std::make_shared<py::object>(std::move(to)));
           })
      .def("rest", [](const CallerHandle& it) { return it.get().TryEndIoThread(); })
      .def("finished", [](const CallerHandle& it) { return it.get().finished(); });
}

}  // namespace

PYBIND11_MODULE(treadle_lane, module, py::mod_gil_not_used()) {
  DefineAttachmentType(module);
  DefineTaskType(module);
  DefineCaller(module);
  py::class_<PairLoader>(module, "PairLoader", py::module_local())
      .def(py::init())
      .def("add", &PairLoader::Add);
  module.def("wrap_function",
             [](py::handle plain) { return WrapFunction(EncodePlain(plain).value()); });
  module.def("look_up", &LookUp);
  DefineProbes(module);
  module.def("fate", &StatusOf);
  module.def("outcome", &Outcome);
  module.def("times", &Times);
  module.def("number", [](py::handle task) { return TicketOf(task).number; });
  module.def("function", [](py::handle task) { return Decode(TicketOf(task).function->body); });
  module.def("arguments", [](py::handle task) { return Unpack(TicketOf(task).arguments); });
}

}  // namespace treadle::lane
