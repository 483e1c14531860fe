"""These also get the files of a certificate for 127.0.0.1, and a folder."""

import contextlib
import hashlib
import os
import socket
import ssl
import uuid

from tests.engine.asyncio.scenarios import outcome, raised

HOST = "127.0.0.1"


def _contexts(certificate):
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(*certificate)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(certificate[0])
    return server, client


async def _echo(reader, writer):
    # The other end may have its answer, and be gone, between write() and drain().
    with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _converse(aio, connecting, size):
    reader, writer = await connecting
    data = bytes(range(256)) * (size // 256)

    async def send():
        for start in range(0, size, 50_000):
            writer.write(data[start : start + 50_000])
            await writer.drain()

    _, echoed = await aio.gather(send(), reader.readexactly(size))
    writer.close()
    await writer.wait_closed()
    return hashlib.md5(echoed).hexdigest(), echoed == data


def _address(server):
    return server.sockets[0].getsockname()


async def streams(aio, certificate, folder):
    seen = []
    for ours, theirs in (None, None), _contexts(certificate):
        async with await aio.start_server(_echo, HOST, 0, ssl=ours) as server:
            sizes = [256, 2048, 65536, 1 << 20]
            opening = [aio.open_connection(*_address(server), ssl=theirs) for _ in sizes]
            seen += await aio.gather(*map(_converse, [aio] * 4, opening, sizes, strict=True))
        seen.append(server.is_serving())
    path = folder / uuid.uuid4().hex
    async with await aio.start_unix_server(_echo, path):
        seen.append(await _converse(aio, aio.open_unix_connection(path), 1024))
    return seen, path.exists()


async def lines_and_ends(aio, certificate, folder):
    async with await aio.start_server(_echo, HOST, 0) as server:
        reader, writer = await aio.open_connection(*_address(server), limit=16)
        seen = [await outcome(aio.wait_for(reader.readline(), 0.001)), raised(writer.write, "text")]
        writer.writelines([b"one\n", bytearray(b"two;"), memoryview(b"thr")])
        writer.write_eof()
        seen += [await reader.readline(), await reader.readuntil(b";")]
        seen += [await outcome(reader.readexactly(5)), reader.at_eof(), raised(writer.write, b"x")]
        writer.close()
        return seen, writer.is_closing(), await writer.wait_closed()


async def upgrading_to_tls(aio, certificate, folder):
    ours, theirs = _contexts(certificate)

    async def serve(reader, writer):
        writer.write(await reader.readline())
        await writer.start_tls(ours)
        await _echo(reader, writer)

    async def connect(address):
        reader, writer = await aio.open_connection(*address)
        writer.write(b"STARTTLS\n")
        await reader.readline()
        await writer.start_tls(theirs, server_hostname=HOST)
        assert writer.get_extra_info("cipher")
        return reader, writer

    async with await aio.start_server(serve, HOST, 0) as server:
        return await _converse(aio, connect(_address(server)), 1 << 18)


async def failures_to_connect(aio, certificate, folder):
    ours, _ = _contexts(certificate)
    distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with await aio.start_server(_echo, HOST, 0, ssl=ours) as server:
        attempts = [await outcome(aio.open_connection(*_address(server), ssl=distrustful))]
        attempts.append(await outcome(aio.start_server(_echo, *_address(server))))
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        attempts.append(await outcome(aio.open_connection(*deaf.getsockname())))
    return [(name, args[0]) for name, args in attempts]


async def serving_until_cancelled(aio, certificate, folder):
    server = await aio.start_server(_echo, HOST, 0)
    address, task = _address(server), aio.create_task(server.serve_forever())
    seen = await _converse(aio, aio.open_connection(*address), 256)
    while server._serving_forever_fut is None:  # Its worker may not have had a core yet.
        await aio.sleep(0.001)
    task.cancel()
    return seen, await outcome(task), server.is_serving(), server.sockets


async def protocols_that_write_to_each_other(aio, certificate, folder):
    loop = aio.get_running_loop()

    class Relay(aio.Protocol):
        def __init__(self):
            self.events, self.lost = [], loop.create_future()

        def connection_made(self, transport):
            self.events.append("made")
            self.transport = transport

        def data_received(self, data):
            self.other.transport.write(data)

        def eof_received(self):
            self.events.append("eof")

        def connection_lost(self, error):
            self.lost.set_result([*self.events, error])

    async def talk(sock, data):
        sock.setblocking(False)
        for start in range(0, len(data), 1000):
            await loop.sock_sendall(sock, data[start : start + 1000])
            await aio.sleep(0)

    async def listen(sock, size):
        heard = b""
        while len(heard) < size:
            heard += await loop.sock_recv(sock, 65536)
        return heard

    (a, inner_a), (b, inner_b) = socket.socketpair(), socket.socketpair()
    left, right = Relay(), Relay()
    left.other, right.other = right, left
    await loop.create_connection(lambda: left, sock=inner_a)
    await loop.connect_accepted_socket(lambda: right, inner_b)
    data = bytes(range(250)) * 400
    with a, b:
        a.setblocking(False), b.setblocking(False)
        work = [talk(a, data), talk(b, data[::-1]), listen(b, len(data)), listen(a, len(data))]
        heard = (await aio.gather(*work))[2:]
        taken = raised(loop.add_reader, inner_a, print)
    return heard == [data, data[::-1]], taken, await left.lost, await right.lost


async def bare_sockets(aio, certificate, folder):
    loop = aio.get_running_loop()
    with socket.create_server((HOST, 0)) as listener, socket.socket() as near:
        listener.setblocking(False), near.setblocking(False)
        port = listener.getsockname()[1]
        (far, _), _ = await aio.gather(
            loop.sock_accept(listener), loop.sock_connect(near, ("localhost", port))
        )
        with far:
            seen = [await outcome(aio.wait_for(loop.sock_recv(far, 1), 0.001))]
            await loop.sock_sendall(near, b"abc")
            buffer = bytearray(3)
            seen += [await loop.sock_recv_into(far, buffer), buffer]
    with socket.socket(type=socket.SOCK_DGRAM) as radio:
        radio.setblocking(False), radio.bind((HOST, 0))
        hearing = aio.create_task(loop.sock_recvfrom(radio, 9))
        await loop.sock_sendto(radio, b"ping", radio.getsockname())
        seen.append((await hearing)[0])
    return seen, await loop.getaddrinfo("localhost", 80, family=socket.AF_INET)


async def readers_and_writers(aio, certificate, folder):
    loop, pieces = aio.get_running_loop(), aio.Queue()
    source, sink = os.pipe()
    todo = list(b"watched")

    def write():
        os.write(sink, bytes([todo.pop(0)]))
        if not todo:
            loop.remove_writer(sink)

    loop.add_reader(source, lambda: pieces.put_nowait(os.read(source, 1)))
    loop.add_writer(sink, write)
    heard = b"".join([await pieces.get() for _ in range(7)])
    removed = loop.remove_reader(source), loop.remove_reader(source)
    os.close(source), os.close(sink)
    return heard, removed
