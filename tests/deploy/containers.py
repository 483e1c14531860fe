"""Builds the Dockerfile and runs the compose file's services with buildah, and no Docker engine."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import psutil

from tests.harness import PATIENCE, ROOT, run

TOOLS = ROOT / ".envs/deploy/bin"
# How this machine reaches its package registries.
NETWORK_SETTINGS = ("SSL_CERT_FILE", "PIP_CERT", "PIP_INDEX_URL", "http_proxy", "https_proxy")


def output_of(*command, **options):
    done = run(*command, **{"timeout": 2400, **options})
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def compose_services(**variables):
    compose = [TOOLS / "docker-compose", "-f", ROOT / "deploy/compose.yaml", "--profile", "*"]
    config = output_of(*compose, "config", "--format=json", env={**os.environ, **variables})
    return json.loads(config)["services"]


class Project:
    """Its containers share a network namespace, in which every service's name is loopback."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.services = compose_services(**variables)
        storage = [f"--root={folder}/images", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self.buildah = ["buildah", *storage]
        self._started = []
        hold = "ip link set lo up && echo && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.network = ["nsenter", f"--target={self._holder.pid}", "--net"]

    def make_base(self):
        root = self.folder / "base"
        output_of("debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", root)
        shutil.copy(
            ssl.get_default_verify_paths().cafile, root / "etc/ssl/certs/ca-certificates.crt"
        )
        container = output_of(*self.buildah, "from", "scratch")
        output_of(*self.buildah, "add", container, root, "/")
        settings = [
            f"--env={name}={os.environ[name]}" for name in NETWORK_SETTINGS if name in os.environ
        ]
        output_of(*self.buildah, "config", "--env=PATH=/usr/sbin:/usr/bin", *settings, container)
        output_of(*self.buildah, "commit", "--rm", container, "base")

    def build(self, service):
        build = self.services[service]["build"]
        cache = output_of(ROOT / ".envs/server/bin/ccache", "--get-config", "cache_dir")
        output_of(
            *(*self.buildah, "build", "--isolation=chroot", "--format=docker", "--pull-never"),
            *(f"--build-arg={name}={value}" for name, value in build.get("args", {}).items()),
            *("--build-arg=BASE=localhost/base", f"--volume={cache}:/root/.cache/ccache"),
            *(f"--target={build['target']}", f"--tag={service}", build["context"]),
        )

    def image_config(self, image):
        described = json.loads(output_of(*self.buildah, "inspect", "--type=image", image))
        return described["Docker"]["config"]

    def runner(self, service, *options, image=None):
        """What to put before a command, to run it in a new container of that service."""
        definition = self.services[service]
        hosts = [f"--add-host={name}:127.0.0.1" for name in self.services]
        container = output_of(*self.buildah, "from", "--pull-never", *hosts, image or service)
        # Otherwise buildah picks at random between the image's volume and the service's.
        named = [f"--volume={volume['target']}-" for volume in definition["volumes"]]
        output_of(*self.buildah, "config", *named, container)
        root = Path(output_of(*self.buildah, "mount", container))
        return [
            *(*self.network, *self.buildah, "run", "--isolation=chroot", "--cap-drop=ALL"),
            *(f"--env={name}={value}" for name, value in definition.get("environment", {}).items()),
            f"--workingdir={definition.get('working_dir', '/tmp')}",
            *(self._mount(volume, root) for volume in definition["volumes"]),
            *(*options, container, "--"),
        ]

    def _mount(self, volume, root):
        source = self.folder / volume["source"]
        if not source.exists():  # Docker gives a new volume the owner and mode in the image.
            original = root / volume["target"].lstrip("/")
            output_of(
                *(["cp", "-a", original] if original.exists() else ["mkdir", "-m777"]), source
            )
        return f"--volume={source}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"

    def command(self, service):
        definition = self.services[service]
        entrypoint = definition.get("entrypoint") or self.image_config(service)["Entrypoint"]
        return [*entrypoint, *definition["command"]]

    def start(self, *command, **options):
        self._started.append(subprocess.Popen(command, text=True, **options))
        return self._started[-1]

    def close(self):
        for process in self._started:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.communicate(timeout=PATIENCE)
        self._holder.communicate()
        shutil.rmtree(self.folder)
