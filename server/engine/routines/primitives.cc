#include "server/engine/routines/primitives.h"

#include "server/engine/core/scope.h"
#include "server/engine/routines/module.h"

namespace treadle::engine::routines {
namespace {

constexpr concurrent::Deadline kAtOnce = concurrent::Deadline::min();

size_t CountOf(py::handle number) {
  const size_t count = PyLong_AsSize_t(number.ptr());
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  return count;
}

// Returns false if the time has run out.
bool SendBy(Chan& chan, py::handle value, concurrent::Deadline deadline) {
  auto sending = chan.SendCase(value);
  if (!Await(sending, deadline, chan.locality.Use())) return false;
  if (sending.unsent) Throw(kTreadle.Get("ChanClosed"), "send on a closed channel");
  return true;
}

}  // namespace

void Chan::SetCapacity(const Arguments& arguments) {
  channel.SetCapacity(CountOf(arguments.Bind({"capacity"})[0]));
}

Chan::Channel::Sending Chan::SendCase(py::handle value) {
  return channel.SendCase(ForOtherThread(value));
}

void Chan::Send(const Arguments& arguments) {
  const auto [value, timeout] = arguments.Bind({"value", "timeout"}, 1);
  if (!SendBy(*this, value, DeadlineIn(timeout))) {
    Throw(PyExc_TimeoutError, "the channel had no room in time");
  }
}

bool Chan::TrySend(const Arguments& arguments) {
  return SendBy(*this, arguments.Bind({"value"})[0], kAtOnce);
}

py::object Chan::Recv(const Arguments& arguments) {
  auto receiving = channel.ReceiveCase();
  if (!Await(receiving, DeadlineIn(arguments.Bind({"timeout"}, 0)[0]), locality.Use())) {
    Throw(PyExc_TimeoutError, "the channel had no value in time");
  }
  if (!receiving.value) Throw(kTreadle.Get("ChanClosed"), "the channel is closed");
  return *std::move(receiving.value);
}

py::tuple Chan::TryRecv() {
  auto receiving = channel.ReceiveCase();
  if (!Await(receiving, kAtOnce, locality.Use())) return py::make_tuple(py::none(), false);
  if (!receiving.value) Throw(kTreadle.Get("ChanClosed"), "the channel is closed");
  return py::make_tuple(*receiving.value, true);
}

PyObject* Chan::Next(PyObject* self) {
  return Guarded([&] {
    Chan& chan = Boxed<Chan>::Of(self);
    auto receiving = chan.channel.ReceiveCase();
    Await(receiving, concurrent::kNever, chan.locality.Use());
    return std::move(receiving.value).value_or(py::object());
  });
}

Py_ssize_t Chan::Length(PyObject* self) { return Boxed<Chan>::Of(self).channel.size(); }

int Chan::Traverse(visitproc visit, void* arg) const {
  return channel.Inspect([&](const Buffer& buffer) {
    for (const py::object& value : buffer.c) Py_VISIT(value.ptr());
    return 0;
  });
}

void Chan::Clear() {
  while (channel.TryReceive()) {
  }
}

bool Mutex::Take(concurrent::Deadline deadline) {
  auto taking = held.SendCase({});
  return Await(taking, deadline, locality.Use());
}

bool Mutex::Acquire(const Arguments& arguments) {
  return Take(DeadlineIn(arguments.Bind({"timeout"}, 0)[0]));
}

void Mutex::Release() {
  if (!held.TryReceive()) Throw(PyExc_RuntimeError, "the mutex is not locked");
}

void Context::Derive(const Arguments& arguments) {
  const auto [parent, timeout] = arguments.Bind({"parent", "timeout"});
  const concurrent::Deadline deadline = DeadlineIn(timeout);
  context = Boxed<Context>::Checked(parent).context.WithDeadline(
      deadline == kAtOnce ? concurrent::Clock::now() : deadline);
}

void Context::Cancel() {
  if (is_root) {
    Throw(PyExc_RuntimeError, "a job cannot cancel its own context; use one from with_cancel()");
  }
  context.Cancel();
}

py::object Context::Deadline() {
  if (context.deadline() == concurrent::kNever) return py::none();
  return py::float_(Monotonic(context.deadline()));
}

void WaitGroup::Add(const Arguments& arguments) {
  locality.Use();
  group.Add(CountOf(arguments.Bind({"count"})[0]));
}

void WaitGroup::Done() {
  if (!group.TryDone()) Throw(PyExc_ValueError, "done() was called more often than add() allows");
}

py::object ErrGroup::Open(const Arguments& arguments) {
  const auto [parent] = arguments.Bind({"parent"});
  if (group) Throw(PyExc_RuntimeError, "the group has been set up already");
  group.emplace(Boxed<Context>::Checked(parent).context);
  return Boxed<Context>::New(py::type::handle_of(parent), group->context(), /*is_root=*/false);
}

concurrent::ErrGroup& ErrGroup::Opened() {
  if (!group) Throw(PyExc_RuntimeError, "ErrGroup.__init__ has not been called");
  return *group;
}

void ErrGroup::SetLimit(const Arguments& arguments) {
  const auto [limit] = arguments.Bind({"limit"});
  Opened().SetLimit(limit.is_none() ? concurrent::kUnbounded : CountOf(limit));
}

py::object ErrGroup::Error() {
  const std::scoped_lock lock(mutex);
  return first_failed ? first_failed : py::none();
}

py::object ErrGroup::Leave(py::object failed_handle, bool follows) {
  const bool failed = static_cast<bool>(failed_handle);
  if (failed) {
    const std::scoped_lock lock(mutex);
    if (!first_failed || (first_follows && !follows)) {
      std::swap(first_failed, failed_handle);
      first_follows = follows;
    }
  }
  group->Leave(failed ? absl::AbortedError("a routine has failed") : absl::OkStatus());
  return failed_handle;
}

bool Timer::Set(const Arguments& arguments) {
  const auto [seconds, repeat] = arguments.Bind({"seconds", "repeat"});
  const concurrent::Deadline now = concurrent::Clock::now();
  const concurrent::Deadline next = std::max(now, DeadlineIn(seconds));
  if (!repeat.is(py::bool_(true))) return timer.Set(next);
  return timer.Set(next, concurrent::Seconds(std::max(seconds.cast<double>(), 1e-9)));
}

py::object Handle::Collect() {
  if (!Done() || !(value || failure)) Throw(PyExc_RuntimeError, "the routine has not ended");
  if (failure) Raise(failure.attr("collect")());
  return value;
}

static void DefinePrimitives(py::module_& module) {
  const PyMethodDef generic{"__class_getitem__", &Py_GenericAlias, METH_O | METH_CLASS, nullptr};
  Boxed<Chan>::Define(module, "treadle.routines._native.Chan",
                      {generic, Method<&Chan::SetCapacity>("_set_capacity"),
                       Method<&Chan::Send>("send", "send($self, value, timeout=None)\n--\n\n"),
                       Method<&Chan::Recv>("recv", "recv($self, timeout=None)\n--\n\n"),
                       Method<&Chan::TrySend>("try_send"), Method<&Chan::TryRecv>("try_recv"),
                       Method<&Chan::Close>("close"), Method<&Chan::IsClosed>("_is_closed")},
                      {{Py_tp_iter, reinterpret_cast<void*>(&PyObject_SelfIter)},
                       {Py_tp_iternext, reinterpret_cast<void*>(&Chan::Next)},
                       {Py_sq_length, reinterpret_cast<void*>(&Chan::Length)}});
  Boxed<Mutex>::Define(module, "treadle.routines._native.Mutex",
                       {Method<&Mutex::Acquire>("acquire"), Method<&Mutex::Release>("release"),
                        Method<&Mutex::Enter>("__enter__"), Method<&Mutex::Exit>("__exit__"),
                        Method<&Mutex::IsLocked>("locked")});
  Boxed<Context>::Define(module, "treadle.routines._native.Context",
                         {Method<&Context::Derive>("_derive"), Method<&Context::Cancel>("cancel"),
                          Method<&Context::Done>("done"), Method<&Context::Expired>("_expired"),
                          Method<&Context::Deadline>("deadline")});
  Boxed<WaitGroup>::Define(module, "treadle.routines._native.WaitGroup",
                           {Method<&WaitGroup::Add>("_add"), Method<&WaitGroup::Done>("done")});
  Boxed<ErrGroup>::Define(
      module, "treadle.routines._native.ErrGroup",
      {Method<&ErrGroup::Open>("_open"), Method<&ErrGroup::SetLimit>("_set_limit"),
       Method<&ErrGroup::Error>("_first_failed")});
  Boxed<Timer>::Define(module, "treadle.routines._native.Timer", {Method<&Timer::Set>("_set")});
  Boxed<Handle>::Define(
      module, "treadle.routines._native.Handle",
      {generic, Method<&Handle::Done>("done"), Method<&Handle::Collect>("_collect")});
}

py::object WrapRootContext(const concurrent::Context& context) {
  return Boxed<Context>::New(py::module_::import("treadle.routines").attr("Context"), context,
                             /*is_root=*/true);
}

py::module_ DefineModule(py::module_& parent) {
  py::module_ module = parent.def_submodule("routines");
  for (const auto define : {DefinePrimitives, DefineSelect, DefineSpawn}) define(module);
  py::class_<Scope>(parent.attr("Scope")).def_property_readonly("context", [](Scope& scope) {
    scope.NoteUse();
    return WrapRootContext(scope.context);
  });
  return module;
}

}  // namespace treadle::engine::routines
