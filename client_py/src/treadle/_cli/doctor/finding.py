"""What one check has found."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    advice: str = ""
