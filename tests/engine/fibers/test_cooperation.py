"""The standard library's blocking calls, in routines. PYTEST_DONT_REWRITE

Most tests have more routines wait at once than an engine has threads, spares included.
"""

import asyncio
import contextlib
import http.server
import logging
import os
import queue
import select
import selectors
import socket
import ssl
import struct
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import Future

import pytest

from tests.harness.job_side import in_job, raises
from treadle.routines import ErrGroup, WaitGroup, go

MANY = 60


def all_wait_at_once(make):
    """`make` gives a call that waits, and one that ends the wait. Returns the former's values."""
    pairs, started = [make() for _ in range(MANY)], WaitGroup(MANY)
    handles = [go(lambda wait=wait: (started.done(), wait())[1]) for wait, _ in pairs]
    assert started.wait(30)
    assert not handles[-1].join(0.01)
    for number, (_, end) in enumerate(pairs):
        go(end).result() if number % 2 else end()
    return [handle.result() for handle in handles]


@in_job
def test_sleeps_overlap():
    def nap(seconds):
        began = time.monotonic()
        time.sleep(seconds)
        return began, time.monotonic()

    # The naps must outlast the starting of them all, however long that takes here.
    for seconds in 0.5, 2, 8:
        naps = [handle.result() for handle in [go(nap, seconds) for _ in range(MANY)]]
        assert min(ended - began for began, ended in naps) >= seconds
        if overlap := max(began for began, _ in naps) < min(ended for _, ended in naps):
            break
    assert overlap
    for bad, kind in (-1, ValueError), ("1", TypeError), (float("nan"), ValueError):
        with raises(kind):
            go(time.sleep, bad).result()


@in_job
def test_locks_events_and_queues_park():
    def lock():
        (lock := threading.Lock()).acquire()
        return lock.acquire, lock.release

    def event():
        return (event := threading.Event()).wait, event.set

    def semaphore():
        return (it := threading.Semaphore(0)).acquire, it.release

    def future():
        return (it := Future()).result, lambda: it.set_result(True)

    def queue_of(kind):
        return lambda: ((it := kind()).get, lambda: it.put(True))

    for make in lock, event, semaphore, future, queue_of(queue.Queue), queue_of(queue.SimpleQueue):
        assert all_wait_at_once(make) == [True] * MANY


@in_job
def test_timeouts_and_refusals_are_as_outside():
    def check():
        (lock := threading.Lock()).acquire()
        assert not lock.acquire(timeout=0.01)
        assert not lock.acquire(False)
        with raises(ValueError):
            lock.acquire(False, 1)
        with raises(ValueError):
            lock.acquire(timeout=-2)
        with raises(RuntimeError):
            threading.RLock().release()
        with raises(queue.Empty):
            queue.SimpleQueue().get(timeout=0.01)
        assert select.select([], [], [], 0.01) == ([], [], [])
        assert select.poll().poll(10) == select.epoll().poll(0.01) == []
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = server.getsockname()
            with socket.create_connection(address, timeout=30) as sock:
                sock.settimeout(0.01)
                with raises(TimeoutError, "timed out"):
                    sock.recv(1)
                with raises(TimeoutError, "timed out"):
                    sock.sendall(bytes(50_000_000))
                assert sock.gettimeout() == 0.01
                sock.setblocking(False)
                with raises(BlockingIOError):
                    sock.recv(1)
        with socket.socket() as sock:
            with raises(ConnectionRefusedError):
                sock.connect(address)
            assert sock.getblocking()
        with raises(OSError, "Bad file descriptor"):
            sock.recv(1)

    check()
    go(check).result()


@in_job
def test_an_rlock_belongs_to_one_routine():
    condition, inside, turns = threading.Condition(), [], []

    def take_turn(number):
        with condition, condition:
            condition.wait_for(lambda: len(turns) == number)
            inside.append(number)
            time.sleep(0.001)
            turns.append(list(inside))
            inside.clear()
            condition.notify_all()

    with ErrGroup() as group:
        for number in reversed(range(1, 20)):
            group.go(take_turn, number)
        take_turn(0)
    assert turns == [[number] for number in range(20)]

    def hold():
        with condition:
            for handle in [go(condition.release) for _ in range(16)]:
                with raises(RuntimeError, "un-acquired"):
                    handle.result()

    go(hold).result()


@in_job
def test_each_routine_is_a_thread_to_the_library():
    ready, lines = WaitGroup(MANY), []

    class Slow(logging.Handler):
        def emit(self, record):
            lines.append(record.thread)
            time.sleep(0)
            lines.append(record.thread)

    logger = logging.Logger("routines")
    logger.addHandler(Slow())

    def speak():
        logger.error("here")
        ready.done()
        ready.wait()
        return threading.current_thread()

    threads = {handle.result() for handle in [go(speak) for _ in range(MANY)]}
    assert lines[::2] == lines[1::2]
    assert len(set(lines)) == len(threads) == MANY


@pytest.mark.parametrize("timeout", [None, 50])
@in_job
def test_sockets_park(timeout):
    def waits_in(receive):
        def make():
            near, far = socket.socketpair()
            near.settimeout(timeout)
            return lambda: bool(receive(near)), lambda: far.send(b"x")

        return make

    def selector(kind):
        def receive(sock):
            with kind() as it:
                it.register(sock, selectors.EVENT_READ)
                return it.select(timeout)

        return receive

    def accepts():
        server = socket.create_server(("127.0.0.1", 0))
        server.settimeout(timeout)
        address = "localhost", server.getsockname()[1]
        return lambda: bool(server.accept()), lambda: socket.socket().connect(address)

    def sends():
        near, far = socket.socketpair()
        near.settimeout(timeout)
        data = os.urandom(500_000)

        def drain():
            assert far.makefile("rb").read(len(data)) == data

        return lambda: near.sendall(data) is None, drain

    receives = [
        lambda sock: sock.recv(1),
        lambda sock: sock.recv_into(bytearray(1)),
        lambda sock: sock.recvfrom(1),
        lambda sock: sock.recvmsg(1),
        *map(selector, [selectors.SelectSelector, selectors.PollSelector, selectors.EpollSelector]),
    ]
    for make in *map(waits_in, receives), accepts, sends:
        assert all_wait_at_once(make) == [True] * MANY


@pytest.mark.parametrize("timeout", [None, 0, 0.01])
@in_job
def test_transfers_give_and_refuse_what_they_do_outside(timeout):
    calls = [
        lambda near, far: [near.recv(0), near.recv(2, socket.MSG_PEEK), near.recv(9)],
        lambda near, far: near.recv(-1),
        lambda near, far: near.recv(1.5),
        lambda near, far: near.recv(2**70),
        lambda near, far: (near.recv_into(buffer=(room := bytearray(4)), nbytes=2), room),
        lambda near, far: near.recv_into(bytearray(2), 5),
        lambda near, far: near.recv_into(b"read only"),
        lambda near, far: [near.send(b""), near.send(memoryview(bytes(8)).cast("i")), far.recv(9)],
        lambda near, far: near.send("text"),
        lambda near, far: near.send(memoryview(b"abcd")[::2]),
        lambda near, far: [far.close(), near.recv(9), near.recv(9)],
        lambda near, far: [far.close(), near.send(b"x")],
        lambda near, far: [near.close(), near.recv(1)],
        lambda near, far: timeout is None or [near.recv(9), near.recv(9)],
        lambda near, far: timeout is None or near.sendall(bytes(16 << 20)),
    ]

    def outcome(call):
        near, far = socket.socketpair()
        with near, far:
            far.send(b"abc")
            near.settimeout(timeout)
            try:
                return call(near, far)
            except Exception as error:
                return type(error), getattr(error, "errno", None)

    for number, call in enumerate(calls):
        assert go(outcome, call).result() == outcome(call), number


@in_job
def test_names_resolve_as_outside():
    for function, *args in [
        (socket.getaddrinfo, "localhost", 80),
        (socket.getaddrinfo, "127.0.0.1", 80),
        (socket.gethostbyname, "localhost"),
    ]:
        assert go(function, *args).result() == function(*args)
    with raises(socket.gaierror):
        go(socket.getaddrinfo, "localhost", "no-such-service").result()


@pytest.mark.parametrize("scheme", ["http", "https"])
@in_job
def test_urllib_runs_unchanged_against_a_server_of_routines(certificate, scheme):
    everyone = threading.Barrier(MANY)

    class Echo(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            everyone.wait(30)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    class Server(http.server.HTTPServer):
        request_queue_size = MANY

        def process_request(self, request, address):
            go(self.respond, request, address)

        def respond(self, request, address):
            with serving.wrap_socket(request, True) if scheme == "https" else request as sock:
                self.finish_request(sock, address)

    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(*certificate)
    handlers = (
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate[0])),
    )
    opener = urllib.request.build_opener(*handlers)

    def fetch(body, timeout):
        with opener.open(f"{scheme}://127.0.0.1:{server.server_port}", body, timeout) as response:
            return response.read() == body

    with Server(("127.0.0.1", 0), Echo) as server:
        go(server.serve_forever, 0.01)
        handles = [go(fetch, os.urandom(300_000), [None, 50][n % 2]) for n in range(MANY)]
        assert all(handle.result() for handle in handles)
        server.shutdown()


@in_job
def test_threads_processes_and_event_loops_park():
    def thread():
        (thread := threading.Thread(target=(event := threading.Event()).wait)).start()
        return lambda: thread.join() is None, event.set

    def process():
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        return lambda: child.wait() == 0, child.stdin.close

    def loop():
        future = Future()

        async def main():
            return await asyncio.wrap_future(future)

        return lambda: asyncio.run(main()), lambda: future.set_result(True)

    for make in thread, process, loop:
        assert all_wait_at_once(make) == [True] * MANY


@pytest.mark.parametrize("closer", ["worker", "routine"])
@in_job
def test_closing_a_socket_wakes_those_who_wait_on_it(closer):
    def stop(sock):
        sock.shutdown(socket.SHUT_RDWR)
        sock.close()

    for _ in range(10):
        near, far = socket.socketpair()
        listener = socket.create_server(("127.0.0.1", 0))
        waiters = [go(near.recv, 1), go(listener.accept)]
        assert not waiters[1].join(0.005)
        for sock in near, listener:
            stop(sock) if closer == "worker" else go(stop, sock).result()
        for waiter in waiters:
            assert waiter.join(30)
            with contextlib.suppress(OSError):
                assert waiter.result() == b""
        far.close()


@in_job
def test_the_kernels_timeouts_of_a_socket_hold():
    def impatient(sock):
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 0, 10_000))
        return sock

    def check():
        near, far = socket.socketpair()
        with impatient(near), far, impatient(socket.create_server(("127.0.0.1", 0))) as server:
            data = bytes(1 << 24)
            assert 0 < near.send(data) < len(data)
            for call, *args in (
                (near.recv, 1),
                (near.recv_into, bytearray(1)),
                (near.recvfrom, 1),
                (near.send, data),
                (near.sendall, data),
                (near.sendmsg, [data]),
                (server.accept,),
            ):
                with raises(BlockingIOError):
                    call(*args)

    check()  # As on a thread.
    go(check).result()
