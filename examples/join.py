"""Joins orders to their customers, and sums what each country has spent.

python examples/join.py OUTPUT CUSTOMERS.csv ORDERS.csv

The customers have the columns `customer` and `country`; the orders, `customer` and `amount`.
"""

import operator
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import treadle


def by_customer(row: dict[str, Any]) -> Iterator[tuple[str, str | Decimal]]:
    yield row["customer"], row["country"] if "country" in row else Decimal(row["amount"])


def join(customer: str, values: Sequence[str | Decimal]) -> tuple[str, Decimal]:
    country, spent = "unknown", Decimal(0)
    for value in values:
        if isinstance(value, str):
            country = value
        else:
            spent += value
    return country, spent


if __name__ == "__main__":
    with treadle.local() as client:
        joined = client.map_reduce(treadle.csv(sys.argv[2:]), by_customer, reduce=join)
        view = client.options(output=sys.argv[1])
        view.map_reduce(joined, lambda pair: [pair[1]], combine=operator.add).result(progress=True)
