"""Adds to a bundle the modules of another, for a job that reads another client's result."""

import hashlib
import io
import json
import zipfile

from .bundler import MANIFEST, Bundle


def with_modules_of(other: bytes, bundle: Bundle | None) -> Bundle:
    """Where both have a top-level package, `bundle` keeps its own."""
    ours = _entries(bundle.data) if bundle else {}
    theirs = _entries(other)
    manifest = json.loads(ours.pop(MANIFEST, b"{}"))
    their_manifest = json.loads(theirs.pop(MANIFEST, b"{}"))
    taken = set(map(_package_of, ours))
    wanted = {_package_of(name) for name in theirs if name.endswith((".py", ".so", "/METADATA"))}
    added = {name: data for name, data in theirs.items() if _package_of(name) in wanted - taken}
    manifest["origins"] = their_manifest.get("origins", {}) | manifest.get("origins", {})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {MANIFEST: json.dumps(manifest).encode(), **ours, **added}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    data = buffer.getvalue()
    installed = bundle.installed if bundle else frozenset()
    return Bundle(hashlib.sha256(data).hexdigest(), data, installed)


def _entries(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        stored = (it for it in archive.infolist() if it.compress_type == zipfile.ZIP_STORED)
        return {entry.filename: archive.read(entry) for entry in stored}


def _package_of(name: str) -> str:
    return name.partition("/")[0].partition(".")[0]
