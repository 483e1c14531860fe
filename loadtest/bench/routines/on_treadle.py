"""The cases as jobs."""

import time

from treadle.routines import Chan, Select, go, recv_case

from .cases import Cases, measure


class _Routines(Cases):
    def select(self, count: int) -> int:
        select = Select(*map(recv_case, self.sources(count))).select
        return sum(select()[1] for _ in range(count))


def run(case: str, count: int) -> tuple[float, int]:
    cases = _Routines(go, Chan)
    if case == "parked":
        return go(cases.parked, count, time.sleep).result()
    return go(measure, getattr(cases, case), count).result()
