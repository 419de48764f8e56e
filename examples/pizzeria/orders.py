"""What the web app, the workflows and the kitchen say to each other."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

TASK_QUEUE = "pizzeria"
MAX_ATTEMPTS = 5
MAX_NAME_CHARACTERS = 80
MAX_TOPPING_CHARACTERS = 40
MAX_TOPPINGS = 16
SIZES = ("small", "medium", "large")

Step = Literal[
    "received", "dough", "rise", "sauce", "toppings", "bake", "quality", "package", "deliver"
]
State = Literal["active", "compensating", "delivered", "cancelled", "failed"]
Tone = Literal["info", "signal", "timer", "retry", "undo", "done"]


@dataclass
class Order:
    customer: str
    size: str
    toppings: list[str]


@dataclass
class LogLine:
    time: float
    tone: Tone
    text: str


@dataclass
class Status:
    id: str
    order: Order
    placed_at: float
    state: State = "active"
    step: Step = "received"
    progress_percent: int = 0
    rushed: bool = False
    takes_toppings: bool = True
    log: list[LogLine] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.state not in ("active", "compensating")


class BadInput(Exception):
    """The message is fit to show to the customer."""


def parse_order(fields: dict[str, object]) -> Order:
    if unknown := sorted(fields.keys() - {"customer", "size", "toppings"}):
        raise BadInput(f"An order has a customer, a size and toppings, but no {unknown[0]!r}.")
    customer = _parse_text(fields.get("customer"), "The customer's name", MAX_NAME_CHARACTERS)
    size = str(fields.get("size", "medium")).strip().lower()
    if size not in SIZES:
        raise BadInput(f"The size must be one of: {', '.join(SIZES)}.")
    toppings = fields.get("toppings", [])
    if not isinstance(toppings, list):
        raise BadInput("The toppings must be a list.")
    if len(toppings) > MAX_TOPPINGS:
        raise BadInput(f"A pizza holds at most {MAX_TOPPINGS} toppings.")
    return Order(customer, size, [parse_topping(topping) for topping in toppings])


def parse_topping(value: object) -> str:
    return _parse_text(value, "The topping", MAX_TOPPING_CHARACTERS)


def _parse_text(value: object, what: str, max_characters: int) -> str:
    if not isinstance(value, str | None):
        raise BadInput(f"{what} must be text.")
    text = " ".join((value or "").split())
    if not text:
        raise BadInput(f"{what} is missing.")
    if len(text) > max_characters:
        raise BadInput(f"{what} is longer than {max_characters} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise BadInput(f"{what} holds a character that cannot be printed.")
    return text
