"""What may stand between a client and its daemon, all on loopback."""

import contextlib
import os
import re
import select
import socket
import struct
import subprocess
import threading

from tests.harness import PATIENCE, ROOT, eventually

TOKEN = "a-token-that-is-long-enough"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_tcp(start, folder, *flags):
    """A daemon that keeps its port across restarts."""
    (folder / "token").write_text(TOKEN)
    daemon = start("--listen=127.0.0.1:0", f"--token-file={folder / 'token'}", *flags)
    move(daemon, daemon.tcp_address)
    return daemon


def move(daemon, address):
    """From its next start."""
    daemon.command = [re.sub("^--listen=127.*", f"--listen={address}", it) for it in daemon.command]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(folder, certificate, upstream, without=None):
    """With the settings in the docs, apart from the addresses and files. Gives its address."""
    page = (ROOT / "docs/guides/secure.md").read_text()
    (settings,) = re.findall(r"^```nginx\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    port = free_port()
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:7311": upstream,
        "/etc/ssl/treadle/cert.pem": certificate[0],
        "/etc/ssl/treadle/key.pem": certificate[1],
        **({without: ""} if without else {}),
    }.items():
        assert old in settings
        settings = settings.replace(old, str(new))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    user = "user root root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{settings} }}"
    )
    program = ROOT / ".envs" / "proxy" / "bin" / "nginx"
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: process.poll() is not None or accepts(port))
            assert process.poll() is None
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


class _Server:
    """Calls `_serve` on a thread whenever one of `_watched` can be read."""

    def __init__(self, listener):
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self._listener = listener
        self._stop, self._stopper = socket.socketpair()
        self._opened = [listener, self._stop]
        self._watched = set(self._opened)
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopper.close()
        self._thread.join(PATIENCE)
        for each in self._opened:
            each.close()

    def _run(self):
        while (ready := select.select(self._watched, [], [])[0][0]) is not self._stop:
            self._serve(ready)


class Relay(_Server):
    """Passes TCP on, as a router does that may forget its connections."""

    def __init__(self, upstream):
        super().__init__(socket.create_server(("127.0.0.1", 0)))
        self._upstream = ("127.0.0.1", int(upstream.rpartition(":")[2]))
        self._other_end = {}

    def drop(self):
        """The present connections stay open, and carry nothing more."""
        self._other_end = {}

    def _serve(self, ready):
        if ready is self._listener:
            near, far = ready.accept()[0], socket.create_connection(self._upstream)
            self._opened += near, far
            self._watched |= {near, far}
            self._other_end.update({near: far, far: near})
            return
        with contextlib.suppress(OSError):
            if (other := self._other_end.get(ready)) and (data := ready.recv(1 << 16)):
                other.sendall(data)
                return
        self._watched.discard(ready)


class NameServer(_Server):
    """Gives `host` as the address of any name."""

    def __init__(self):
        listener = socket.socket(type=socket.SOCK_DGRAM)
        listener.bind(("127.0.0.1", 0))
        super().__init__(listener)
        self.host = "127.0.0.1"

    def name_for(self, address):
        """What has gRPC ask this server, and no other."""
        return f"dns://{self.address}/daemon.test.:{address.rpartition(':')[2]}"

    def _serve(self, ready):
        query, asker = ready.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question[-4:-2] == b"\0\1"
        reply = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0) + question
        if wants_ipv4:
            reply += struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(self.host)
        ready.sendto(reply, asker)


class WebProxy(_Server):
    """Notes what it is asked for, and hangs up."""

    def __init__(self):
        super().__init__(socket.create_server(("127.0.0.1", 0)))
        self.requests = []

    def _serve(self, ready):
        with ready.accept()[0] as caller:
            self.requests.append(caller.recv(4096))
