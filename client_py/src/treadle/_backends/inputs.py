"""Turns a job's items or files into a Source message, uploading what it must."""

import contextlib
import functools
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, MappingView
from typing import Any

from treadle._errors import TreadleError
from treadle._files.paths import find
from treadle._files.sources import Files
from treadle._pickling.snapshots import IMMUTABLE, Snapshots
from treadle._worker import file_ends
from treadle.v1 import job_pb2, service_pb2

from . import payloads
from .protocol import JobHandle, Server
from .runtimes import CLIENT
from .stored import StoredHandle
from .submission import Submission

# A block is what a worker loads at once; a blob is what the client holds at once.
_BLOCK_BYTES = 128 << 10
_MAX_BLOCK_ITEMS = 16_384
_BLOB_BYTES = 8 << 20

_STORED_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())))
_COLLECTIONS = (list, tuple, set, frozenset, dict, deque, bytearray, MappingView)
_NUMBERS = frozenset([type(None), bool, int, float])
_TEXT = frozenset([str, bytes])

_TOTALS = {
    None: job_pb2.Files.TOTALS_REFUSE,
    "keep": job_pb2.Files.TOTALS_UNSPECIFIED,
    "skip": job_pb2.Files.TOTALS_SKIP,
}


def fill_source(
    submission: Submission, source: job_pb2.Source, items: Iterable[object] | Files | JobHandle
) -> None:
    if isinstance(items, Files):
        _fill_files(submission.server, source.files, items)
    elif isinstance(items, JobHandle):
        if not isinstance(items, StoredHandle):
            raise TreadleError("a call has one value, so it cannot be a source of items")
        source.job_id = items.id
        _add_modules_of(items, submission)
    elif isinstance(items, range) and max(map(abs, (items.start, items.stop, items.step))) < 2**61:
        source.range.CopyFrom(job_pb2.Range(start=items.start, step=items.step, count=len(items)))
    else:
        refuse_path(items)
        _fill_items(submission, source.items, items)


def _add_modules_of(source: StoredHandle, submission: Submission) -> None:
    """Its values may be of their classes."""
    server = submission.server
    if submission.by_name or server.in_job:
        return
    if source.server is server and source.modules is not None:
        submission.needs.modules |= source.modules
        return
    submission.follows_client_python = source.get_now().runtime == CLIENT
    if bundle := server.bundle_of(source.id):
        submission.source_bundle = payloads.fetch_blob(server, bundle)


def take_now(items: Any, submission: Submission) -> Any:
    """Gives items that stay as these are now, if they are all in memory; and otherwise `items`."""
    if not are_in_memory(items):
        return items
    take = submission.snapshots().take
    return [item if type(item) in IMMUTABLE else take(item) for item in items]


def are_in_memory(items: object) -> bool:
    is_array = type(items) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array or isinstance(items, _COLLECTIONS)


def refuse_path(items: object) -> None:
    """Text is taken for a path even if it names no file, since it may be a misspelt one."""
    if isinstance(items, os.PathLike):
        raise TypeError(f"{items!r} names files; for their lines, pass treadle.lines({items!r})")
    if isinstance(items, str):
        raise TypeError(
            f"the items are a str; if it names files, pass treadle.lines({items[:200]!r}) for "
            "their lines, or else list() of it for its characters"
        )


def _fill_files(server: Server, message: job_pb2.Files, files: Files) -> None:
    message.CopyFrom(
        job_pb2.Files(
            format=None if files.format == "lines" else f"FORMAT_{files.format.upper()}",
            encoding=files.encoding,
            errors=files.errors,
            with_source=files.with_source,
            columns=files.columns,
            types=[job_pb2.Files.Type(column=column, name=name) for column, name in files.types],
            delimiter=files.delimiter,
            skip_rows=files.skip_rows,
            names=files.names,
            unquoted=not files.quoted,
            as_submitted=True,
            check_header=not files.header,
            totals=_TOTALS[files.totals],
        )
    )
    if files.on_server:
        patterns = map(os.fsencode, files.patterns)
        request = service_pb2.FindFilesRequest(patterns=patterns, format=message.format)
        message.files.extend(server.find_files(request))
        return
    add = message.files.add
    for path, depth, status in find(files.patterns, is_table=files.format != "lines"):
        name = os.fsencode(path)
        if not os.access(name, os.R_OK):
            raise PermissionError(f"cannot read {path}")
        add(path=name, size=status.st_size, modified_ns=status.st_mtime_ns, depth=depth)
    if files.label or not server.same_host or server.info.registered_only:
        payloads.check_input_size(server, sum(file.size for file in message.files))
        for file in message.files:
            _upload_file(server, file)
            file.path = files.label.encode() or file.path
    else:
        for file in message.files:
            _note_ends(file)


def _note_ends(file: job_pb2.File) -> None:
    # A glob may match a pipe, which the engine refuses, and whose opening must not wait.
    descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with contextlib.suppress(OSError):
            file.ends_checksum = file_ends.checksum(descriptor, file.size)
    finally:
        os.close(descriptor)


def _upload_file(server: Server, file: job_pb2.File) -> None:
    # gRPC reads the pieces on a thread of its own, where an error would pass for an outage.
    errors: list[OSError] = []

    def pieces() -> Iterator[bytes]:
        size = 0  # An earlier try may still be reading its last piece.
        try:
            for piece in _read_one_version(os.fsdecode(file.path)):
                size += len(piece)
                yield piece
        except OSError as error:
            errors.append(error)
        file.size = size

    file.blob_id = server.upload(pieces)
    if errors:
        raise errors[0]


def _read_one_version(path: str) -> Iterator[bytes]:
    """The file may grow meanwhile, but not be rewritten."""
    with open(path, "rb") as stream:
        descriptor = stream.fileno()
        before = os.fstat(descriptor)
        ends = file_ends.checksum(descriptor, before.st_size)
        yield from iter(functools.partial(stream.read, payloads.PIECE), b"")
        after = os.fstat(descriptor)
        if after.st_size > before.st_size:
            is_intact = file_ends.checksum(descriptor, before.st_size) == ends
        else:
            is_intact = (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    if not is_intact:
        raise OSError(f"{path} changed while it was being uploaded")


def _blocks(submission: Submission, items: Iterable[object]) -> Iterator[tuple[int, bytes]]:
    """Pickles the items as lists, whose lengths follow the items' size."""
    iterator, wanted, first = iter(items), 1, 0
    snapshots = submission.snapshots()
    while block := _draw(iterator, wanted, snapshots):
        size = 0
        for count, data in _dump(submission, block, first):
            yield count, data
            size += len(data)
        first += len(block)
        wanted = max(1, min(wanted * 16, wanted * _BLOCK_BYTES // size, _MAX_BLOCK_ITEMS))


def _dump(submission: Submission, block: list[object], first: int) -> Iterator[tuple[int, bytes]]:
    """As one list; or as several, where one JSON text might be past the daemon's limit."""
    data = submission.dump(block, f"the input items {first} to {first + len(block) - 1}")
    if submission.by_name and len(data) > _BLOB_BYTES and (half := len(block) // 2):
        yield from _dump(submission, block[:half], first)
        yield from _dump(submission, block[half:], first + half)
    else:
        yield len(block), data


def _draw(iterator: Iterator[object], wanted: int, snapshots: Snapshots) -> list[object]:
    """Takes fewer if the items turn out much larger than those before them."""
    block: list[object] = []
    size, limit = 0, snapshots.pickled_bytes + _BLOB_BYTES
    while size + snapshots.pickled_bytes < limit:
        few: Any = itertools.islice(iterator, min(32, wanted - len(block)))
        # Drawing from these runs no code that could change an item, so several are checked at once.
        is_stored = type(iterator) in _STORED_ITERATORS
        if is_stored and _NUMBERS.issuperset(map(type, few := list(few))):
            size += 8 * len(few)
        elif is_stored and _TEXT.issuperset(map(type, few)):
            size += sum(map(len, few))
        else:
            few = [item if type(item) in IMMUTABLE else snapshots.take(item) for item in few]
            size += sum(map(sys.getsizeof, few))
        if not few:
            break
        block += few
    return block


def _fill_items(submission: Submission, message: job_pb2.Items, items: Iterable[object]) -> None:
    server = submission.server
    message.SetInParent()
    held: list[tuple[job_pb2.Items.Block, bytes]] = []
    held_bytes = total_bytes = 0
    for count, data in _blocks(submission, items):
        block = message.blocks.add(count=count)
        submission.mark(block.list)
        held.append((block, data))
        held_bytes += len(data)
        total_bytes += len(data)
        payloads.check_input_size(server, total_bytes)
        if held_bytes >= _BLOB_BYTES:
            _upload_blocks(server, held)
            held, held_bytes = [], 0
    if held_bytes > payloads.MAX_EMBEDDED:
        _upload_blocks(server, held)
    else:
        for block, data in held:
            block.list.data.embedded = data


def _upload_blocks(server: Server, held: list[tuple[job_pb2.Items.Block, bytes]]) -> None:
    blob_id = payloads.upload_bytes(server, b"".join(data for _, data in held))
    offset = 0
    for block, data in held:
        blob = block.list.data.blob
        blob.blob_id, blob.offset, blob.size = blob_id, offset, len(data)
        offset += len(data)
