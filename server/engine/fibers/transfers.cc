// What a socket's recv, recv_into, send and sendall become in a fiber. Each function is given the
// method that it replaces, and then that method's arguments. It leaves to that method the calls
// that are not to wait, and those that are wrong.
#include <sys/socket.h>

#include <cerrno>
#include <optional>

#include "server/engine/fibers/await.h"
#include "server/engine/fibers/carrier.h"
#include "server/engine/fibers/module.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {
namespace {

PyObject* fileno_name = nullptr;
PyObject* timeout_name = nullptr;

int IntOrZero(py::handle number) {
  const int value = number.is_none() ? 0 : PyLong_AsInt(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

Py_ssize_t SizeOf(py::handle number) {
  const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), PyExc_OverflowError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

// The socket's SO_SNDTIMEO or SO_RCVTIMEO in seconds, or None.
py::object KernelTimeoutOf(int fd, bool writing) {
  timeval time{};
  socklen_t size = sizeof(time);
  getsockopt(fd, SOL_SOCKET, writing ? SO_SNDTIMEO : SO_RCVTIMEO, &time, &size);
  if (time.tv_sec == 0 && time.tv_usec == 0) return py::none();
  return py::float_(static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6));
}

py::object KernelTimeout(const Arguments& arguments) {
  const auto [fd, writing] = arguments.Bind({"fd", "writing"});
  return KernelTimeoutOf(fd.cast<int>(), writing.ptr() == Py_True);
}

// An object's bytes, which stay in place while this lives.
class PinnedBytes {
 public:
  PinnedBytes(py::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) PyErr_Clear();
  }
  ~PinnedBytes() { PyBuffer_Release(&view_); }
  PinnedBytes(const PinnedBytes&) = delete;
  PinnedBytes& operator=(const PinnedBytes&) = delete;

  bool ok() const { return view_.obj != nullptr; }
  char* data() const { return static_cast<char*>(view_.buf); }
  Py_ssize_t size() const { return view_.len; }

 private:
  Py_buffer view_{};
};

// One call of a socket's method. All its waits share the socket's timeout, or else the kernel's.
class Transfer {
 public:
  Transfer(py::handle socket, py::handle flags)
      : socket_(socket),
        flags_(IntOrZero(flags)),
        timeout_(Own(PyObject_GetAttr(socket.ptr(), timeout_name))) {}

  int flags() const { return flags_; }
  bool has_timeout() const { return !timeout_.is_none(); }
  // With MSG_WAITALL, only the kernel knows how much to wait for.
  bool MayPark() const {
    return (flags_ & (MSG_DONTWAIT | MSG_WAITALL)) == 0 && (!has_timeout() || py::bool_(timeout_));
  }

  Py_ssize_t Receive(char* into, Py_ssize_t size) {
    const Py_ssize_t count =
        RetryUntilReady(false, [&](int fd) { return recv(fd, into, size, flags_ | MSG_DONTWAIT); });
    return count >= 0 ? count : ThrowErrno(EAGAIN);
  }
  // With no timeout Linux sends it all, and programs have come to count on that.
  Py_ssize_t Send(const char* data, Py_ssize_t size) {
    if (!has_timeout()) deadline_.reset();
    Py_ssize_t sent = 0;
    do {
      const Py_ssize_t count = RetryUntilReady(
          true, [&](int fd) { return send(fd, data + sent, size - sent, flags_ | MSG_DONTWAIT); });
      if (count < 0) return sent > 0 ? sent : ThrowErrno(EAGAIN);
      sent += count;
    } while (sent < size && !has_timeout());
    return sent;
  }

 private:
  [[noreturn]] static Py_ssize_t ThrowErrno(int code) {
    errno = code;
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }

  // Negative if the kernel's timeout has run out.
  template <typename Attempt>
  Py_ssize_t RetryUntilReady(bool writing, Attempt attempt) {
    while (true) {
      // Each time, since the socket may have been closed during the wait.
      const int fd = IntOrZero(Own(PyObject_CallMethodNoArgs(socket_.ptr(), fileno_name)));
      if (const Py_ssize_t count = attempt(fd); count >= 0) return count;
      if (errno != EAGAIN && errno != EINTR) ThrowErrno(errno);
      if (!deadline_)
        deadline_ = DeadlineIn(has_timeout() ? timeout_ : KernelTimeoutOf(fd, writing));
      Poller::Readiness ready(Fiber::Current()->carrier().poller(), fd, writing);
      if (Await(ready, *deadline_, /*job_local=*/false)) continue;
      if (has_timeout()) Throw(PyExc_TimeoutError, "timed out");
      return -1;
    }
  }

  const py::handle socket_;
  const int flags_;
  const py::object timeout_;
  std::optional<concurrent::Deadline> deadline_;
};

py::object SocketRecv(const Arguments& arguments) {
  const auto [original, socket, size, flags] =
      arguments.Bind({"original", "socket", "size", "flags"}, 3);
  Transfer transfer(socket, flags);
  const Py_ssize_t room = SizeOf(size);
  if (room <= 0 || !transfer.MayPark()) return original(socket, room, transfer.flags());
  py::object bytes = Own(PyBytes_FromStringAndSize(nullptr, room));
  const Py_ssize_t count = transfer.Receive(PyBytes_AS_STRING(bytes.ptr()), room);
  if (_PyBytes_Resize(&bytes.ptr(), count) != 0) throw py::error_already_set();
  return bytes;
}

py::object SocketRecvInto(const Arguments& arguments) {
  const auto [original, socket, buffer, nbytes, flags] =
      arguments.Bind({"original", "socket", "buffer", "nbytes", "flags"}, 3);
  Transfer transfer(socket, flags);
  const Py_ssize_t asked = nbytes.is_none() ? 0 : SizeOf(nbytes);
  const PinnedBytes bytes(buffer, PyBUF_WRITABLE);
  const Py_ssize_t room = asked == 0 ? bytes.size() : asked;
  if (!bytes.ok() || room <= 0 || room > bytes.size() || !transfer.MayPark()) {
    return original(socket, buffer, asked, transfer.flags());
  }
  return py::int_(transfer.Receive(bytes.data(), room));
}

template <bool kAll>
py::object SocketSend(const Arguments& arguments) {
  const auto [original, socket, data, flags] =
      arguments.Bind({"original", "socket", "data", "flags"}, 3);
  Transfer transfer(socket, flags);
  const PinnedBytes bytes(data, PyBUF_SIMPLE);
  if (!bytes.ok() || !transfer.MayPark()) return original(socket, data, transfer.flags());
  Py_ssize_t sent = transfer.Send(bytes.data(), bytes.size());
  while (kAll && sent < bytes.size()) {
    sent += transfer.Send(bytes.data() + sent, bytes.size() - sent);
  }
  if (kAll) return py::none();
  return py::int_(sent);
}

}  // namespace

void DefineTransfers(py::module_& module) {
  fileno_name = Own(PyUnicode_InternFromString("fileno")).release().ptr();
  timeout_name = Own(PyUnicode_InternFromString("timeout")).release().ptr();
  DefineFunctions(
      module,
      {Method<&SocketRecv>("socket_recv"), Method<&SocketRecvInto>("socket_recv_into"),
       Method<&SocketSend<false>>("socket_send"), Method<&SocketSend<true>>("socket_sendall"),
       Method<&KernelTimeout>("kernel_timeout")});
}

}  // namespace treadle::engine::fibers
