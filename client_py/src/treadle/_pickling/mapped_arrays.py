"""Pickles an array that maps a file as that mapping, so that a task's writes reach the file."""

import mmap
import os
import sys
from typing import Any


def mapping_of(value: object) -> Any:
    """The `numpy.memmap` whose memory it is, if changes to that are shared; or None."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    array: Any = value
    while isinstance(array.base, numpy.ndarray):
        array = array.base
    is_mapped = isinstance(array, numpy.memmap) and isinstance(array.base, mmap.mmap)
    return array if is_mapped and array.mode != "c" else None


def reduce(array: Any, *, is_on_this_host: bool) -> Any:
    whole = mapping_of(array)
    if not (is_on_this_host and whole.filename and os.path.exists(whole.filename)):
        return make_read_only, (sys.modules["numpy"].array(array),)
    start = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    region = (
        os.fspath(whole.filename),
        "r+" if array.flags.writeable else "r",
        whole.offset,
        whole.nbytes,
    )
    return make_mapped, (region, type(array), array.shape, array.dtype, start, array.strides)


def make_read_only(array: Any) -> Any:
    """A write to a copy would be lost."""
    array.flags.writeable = False
    return array


def make_mapped(
    region: tuple[str, Any, int, int], kind: type, shape: Any, dtype: Any, start: int, strides: Any
) -> Any:
    import numpy

    path, mode, offset, size = region
    whole = numpy.memmap(path, "u1", mode, offset, (size,))
    array: Any = numpy.ndarray(shape, dtype, whole, start, strides).view(kind)
    if kind is numpy.memmap:
        vars(array).update(vars(whole))  # So that it can be flushed.
    return array
