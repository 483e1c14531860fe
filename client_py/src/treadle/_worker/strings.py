"""Many strings, held as one."""

from collections.abc import Iterator, Sequence
from typing import Any


class Strings(Sequence[str]):
    """A column that can also be searched as one `text`, with a zero between each two."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.list = text.split("\0")

    def __len__(self) -> int:
        return len(self.list)

    def __iter__(self) -> Iterator[str]:
        return iter(self.list)

    def __getitem__(self, index: Any) -> Any:
        return self.list[index]
