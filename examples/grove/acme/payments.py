"""The functions behind the activities of the billing module."""

import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

CREDIT_LIMIT = Decimal(10_000)


class CardDeclined(Exception):
    pass


async def charge(order_id: str, amount: Decimal, placed_at: datetime | None) -> dict[str, object]:
    if amount > CREDIT_LIMIT:
        raise CardDeclined(f"{amount} is over the credit limit")
    print(f"charged {amount} for {order_id}", file=sys.stderr)
    return {
        "payment_id": f"pay-{order_id}",
        "amount": amount,
        "settles_at": (placed_at or datetime.now(UTC)) + timedelta(days=2),
    }


async def refund(payment_id: str) -> None:
    print(f"refunded {payment_id}", file=sys.stderr)
