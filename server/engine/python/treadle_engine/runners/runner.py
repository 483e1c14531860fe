"""What the engine calls to load jobs' code and values, and to encode what they give."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from _treadle_engine import Config
from treadle._pickling import Pickled, dump
from treadle._pickling.prepared import prepare
from treadle._pickling.snapshots import Snapshots
from treadle_host import bundles, failures

from . import function_cache

if TYPE_CHECKING:
    from .bundle_copy import BundleCopy


class Runner:
    """Any worker may call any method."""

    def __init__(self, config: Config) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        """Those that are registered."""
        self._blobs, scratch = config.blob_folder, config.scratch_folder
        # The daemon makes this link if no library could be loaded from `scratch`.
        link = os.path.join(scratch, "executable")
        self._folder = os.path.join(
            os.readlink(link) if os.path.islink(link) else scratch, "bundle"
        )
        self._entering = threading.Lock()
        self._entered = False
        self._copy: BundleCopy | None = None

    def enter_bundle(self, bundle: str) -> None:
        """Comes before each of the bundle's jobs. An engine only ever gets one bundle."""
        if self._entered:
            return
        with self._entering:
            if not self._entered:
                from .bundle_copy import BundleCopy  # It needs zipfile, which is slow to import.

                bundles.unpack(archive := os.path.join(self._blobs, bundle), self._folder)
                self._copy = BundleCopy(archive, self._folder)
                # For the engine, not for this job.
                contextvars.Context().run(self._activate, self._folder)
                self._entered = True

    def count_bundle_changes(self) -> int:
        return self._copy.count_changes() if self._copy else 0

    def refuse_bundle_changes(self) -> None:
        if self._copy:
            raise self._copy.error()

    def _activate(self, folder: str) -> None:
        from ..isolation.module_loader import Loader  # It is slow to import.

        bundles.activate(folder, Loader)

    def _load(self, pickled: Pickled, *, has_items: bool = False) -> Any:
        """For a map or a MapReduce, on a worker that is about to use the value."""
        return pickled.load()

    def environment_changes(self) -> dict[bytes, bytes | None]:
        """Those that the running code has made. None stands for a variable that is removed."""
        return {}

    def awaiting_children(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds the running code's wait for jobs that it has submitted."""
        from ..isolation import module_lock

        return module_lock.lent_to_children()

    def load_function(self, pickled: Pickled) -> Any:
        """A call's."""
        return function_cache.load(pickled)

    def load_worker_copy(self, pickled: Pickled) -> Any:
        """Of a map's function, or of a MapReduce's three."""
        return self._load(pickled)

    prepare = staticmethod(prepare)
    """Gives the function itself, from what `load_function` has given."""

    def load_arguments(self, pickled: Pickled) -> Any:
        return pickled.load()

    def load_items(self, pickled: Pickled, count: int) -> Any:
        return self._load(pickled, has_items=True)

    def load_result(self, pickled: Pickled, is_json: bool, has_pairs: bool) -> list[Any]:
        """One batch of another job's."""
        from treadle._pickling import json_codec

        if is_json:
            values = json_codec.load(pickled.data, pickled.what)
            return json_codec.as_pairs(values) if has_pairs else list(values)
        if not has_pairs:
            return list(self._load(pickled))
        from treadle._worker.columns import (
            decode_pairs,  # It needs protobuf, which is slow to import.
        )

        return list(decode_pairs(pickled.data, pickled.python_version))

    def snapshot_taker(self) -> Callable[[object], object]:
        """For one task's values, which `encode` will get later."""
        return Snapshots().take

    def encode(self, value: object) -> bytes:
        return dump(value, "the result")

    def encode_item(self, item: object) -> bytes | None:
        return failures.dump_or_none(item)

    def describe(self, error: BaseException, failed_item: dict[str, Any]) -> failures.Description:
        return failures.describe(error, **failed_item)

    def is_retryable(self, error: BaseException, classes: Pickled, crashes: bool) -> bool:
        return isinstance(error, classes.load())
