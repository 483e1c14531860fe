"""PageRank as chained stages: all are submitted at once, and only the last is fetched.

python examples/pagerank.py OUTPUT LINKS.jsonl

Each line is {"from": PAGE, "to": PAGE}. Ranks average 1, less what pages without links let go.
"""

import sys
from collections.abc import Iterator, Sequence

import treadle

DAMPING = 0.85
ROUNDS = 30

Page = tuple[float, list[str]]
"""Its rank, and the pages that it links to."""


def read_link(link: dict[str, str]) -> Iterator[tuple[str, str | None]]:
    yield link["from"], link["to"]
    yield link["to"], None


def start(page: str, targets: Sequence[str | None]) -> Page:
    return 1.0, [target for target in targets if target is not None]


def share(item: tuple[str, Page]) -> Iterator[tuple[str, Page]]:
    page, (rank, targets) = item
    yield page, (1 - DAMPING, targets)
    for target in targets:
        yield target, (DAMPING * rank / len(targets), [])


def gather(a: Page, b: Page) -> Page:
    return a[0] + b[0], a[1] or b[1]


if __name__ == "__main__":
    with treadle.local() as client:
        stage = client.map_reduce(treadle.jsonl(sys.argv[2]), read_link, reduce=start)
        for _ in range(ROUNDS):
            stage = client.map_reduce(stage, share, combine=gather)
        ranks = client.map(lambda item: {"page": item[0], "rank": item[1][0]}, stage)
        ranks.save(sys.argv[1], progress=True)
