"""How far a stream's sender may get ahead of its receiver."""

from collections import deque

from treadle._errors import LimitExceeded

MAX_CAPACITY = 65_536
MAX_VALUE_BYTES = 8 << 20
_MAX_BYTES_AHEAD = 16 << 20


def check_size(data: bytes) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise LimitExceeded(
            f"the value pickles to {len(data):,} bytes, past a stream's limit of "
            f"{MAX_VALUE_BYTES:,}; send it in parts"
        )
    return data


class Window:
    """The values that have been sent and not yet taken. Not thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._sizes: deque[int] = deque()
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        """For one more value, of any size."""
        return len(self._sizes) < self._capacity and self._bytes < _MAX_BYTES_AHEAD

    def add(self, data: bytes) -> None:
        self._sizes.append(len(data))
        self._bytes += len(data)

    def release(self, count: int) -> None:
        for _ in range(count):
            self._bytes -= self._sizes.popleft()
