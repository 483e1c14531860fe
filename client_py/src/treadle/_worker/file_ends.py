"""Tells a file that has been added to from one that has been written anew, by its two ends."""

import os
import zlib

END_BYTES = 2048


def checksum(descriptor: int, size: int) -> int:
    """Of the ends that the file had when it had `size` bytes; see treadle.v1.File."""
    length = min(END_BYTES, size)
    first = os.pread(descriptor, length, 0)
    last = first if length == size else os.pread(descriptor, length, size - length)
    return zlib.crc32(last, zlib.crc32(first))
