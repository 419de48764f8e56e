"""The functions behind the activities of the orders module."""

import sys
from typing import TypedDict


class Item(TypedDict):
    sku: str
    quantity: int


def reserve(order_id: str, items: list[Item]) -> dict[str, str]:
    print(f"reserved {sum(item['quantity'] for item in items)} for {order_id}", file=sys.stderr)
    return {"reservation_id": f"res-{order_id}"}


def release(reservation_id: str) -> None:
    print(f"released {reservation_id}", file=sys.stderr)
