"""Turns the bytes of a job's log into text."""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing

Chunks = AsyncGenerator[tuple[int, bytes], None]
"""Stretches of a log, each with its offset. They may overlap, or leave gaps."""


async def decode_log(chunks: Chunks) -> AsyncGenerator[str, None]:
    decoder, seen = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace"), 0
    async with aclosing(chunks):
        async for offset, data in chunks:
            if offset > seen:
                yield f"[{offset - seen} bytes dropped]\n"
            if text := decoder.decode(data[max(seen - offset, 0) :]):
                yield text
            seen = offset + len(data)
    if text := decoder.decode(b"", final=True):
        yield text
