// concurrent::Select over Python's cases: (source,) to receive, (chan, value) to send, or None.
#include <memory>

#include "absl/container/fixed_array.h"
#include "server/engine/routines/module.h"
#include "server/engine/routines/primitives.h"

namespace treadle::engine::routines {
namespace {

// Cases cannot move, so this makes each in its place.
template <typename Make>
struct InPlace {
  operator std::invoke_result_t<Make>() const { return make(); }  // NOLINT(google-explicit-*)
  Make make;
};

class Option {
 public:
  // Returns null for a case that is never ready. Clears `job_local` if others than the job's own
  // code may make it so.
  concurrent::Case* Open(PyObject* description, bool& job_local) {
    if (description == Py_None) return nullptr;
    if (!PyTuple_CheckExact(description) || PyTuple_GET_SIZE(description) == 0) {
      Throw(PyExc_TypeError, std::string("select takes what recv_case and send_case give, not ") +
                                 Py_TYPE(description)->tp_name);
    }
    source_ = PyTuple_GET_ITEM(description, 0);
    if (PyTuple_GET_SIZE(description) > 1) {
      Chan& chan = Boxed<Chan>::Checked(source_);
      job_local &= chan.locality.Use();
      return Make([&] { return chan.SendCase(PyTuple_GET_ITEM(description, 1)); });
    }
    if (Chan* chan = Boxed<Chan>::If(source_)) {
      job_local &= chan->locality.Use();
      return Make([&] { return chan->channel.ReceiveCase(); });
    }
    if (PyLong_CheckExact(source_)) {
      job_local = false;
      const auto& readable = case_.emplace<Readable>(ReadableCase(py::handle(source_).cast<int>()));
      if (readable != nullptr) return readable.get();
    }
    if (Handle* handle = Boxed<Handle>::If(source_)) {
      job_local &= handle->locality.Use();
      return Make([&] { return handle->running.EmptyCase(); });
    }
    if (Context* it = Boxed<Context>::If(source_)) {
      job_local &=
          it->locality.Use() && !it->is_root && it->context.deadline() == concurrent::kNever;
      return Make([&] { return it->context.DoneCase(); });
    }
    if (Timer* timer = Boxed<Timer>::If(source_)) {
      job_local &= timer->locality.Use() && timer->timer.next() == concurrent::kNever;
      return Make([&] { return timer->timer.FireCase(); });
    }
    if (WaitGroup* group = Boxed<WaitGroup>::If(source_)) {
      job_local &= group->locality.Use();
      return Make([&] { return group->group.EmptyCase(); });
    }
    ErrGroup& group = Boxed<ErrGroup>::Checked(source_);
    job_local &= group.locality.Use();
    return Make([&] { return group.Opened().EmptyCase(); });
  }

  // What the chosen case gives. Null if its channel is closed.
  py::object Value() {
    if (auto* receiving = std::get_if<Chan::Channel::Receiving>(&case_)) {
      return std::move(receiving->value).value_or(py::object());
    }
    if (const auto* sending = std::get_if<Chan::Channel::Sending>(&case_)) {
      return sending->unsent ? py::object() : py::none();
    }
    if (const auto* firing = std::get_if<concurrent::Timer::Firing>(&case_)) {
      return py::float_(Monotonic(firing->due));
    }
    return Borrow(source_);
  }

 private:
  using Readable = std::shared_ptr<concurrent::Case>;

  template <typename Maker>
  concurrent::Case* Make(Maker make) {
    return &case_.emplace<std::invoke_result_t<Maker>>(InPlace<Maker>{make});
  }

  PyObject* source_ = nullptr;
  std::variant<std::monostate, Chan::Channel::Receiving, Chan::Channel::Sending,
               concurrent::WaitGroup::Emptying, concurrent::Context::Ending,
               concurrent::Timer::Firing, Readable>
      case_;
};

py::object SelectOne(const Arguments& arguments) {
  const auto [cases, timeout] = arguments.Bind({"cases", "timeout"});
  if (!PyTuple_Check(cases.ptr())) Throw(PyExc_TypeError, "the cases must be in a tuple");
  const concurrent::Deadline deadline = DeadlineIn(timeout);
  const size_t count = PyTuple_GET_SIZE(cases.ptr());
  absl::FixedArray<Option, 2> options(count);
  absl::FixedArray<concurrent::Case*, 8> opened(count);
  bool job_local = true;
  for (size_t i = 0; i < count; ++i) {
    opened[i] = options[i].Open(PyTuple_GET_ITEM(cases.ptr(), i), job_local);
  }
  const int chosen = Await({opened.data(), count}, deadline, job_local);
  if (chosen == concurrent::kNoCase) return py::none();
  const py::object value = options[chosen].Value();
  if (value) return py::make_tuple(chosen, value);
  const py::object closed = kTreadle.Call("ChanClosed", "the channel is closed");
  closed.attr("index") = chosen;
  Raise(closed);
}

}  // namespace

void DefineSelect(py::module_& module) { DefineFunctions(module, {Method<&SelectOne>("select")}); }

}  // namespace treadle::engine::routines
