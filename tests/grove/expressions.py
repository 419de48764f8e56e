"""Random well-typed expressions, and what docs/grove.md says that they mean.

A tree is a leaf's source text, or a tuple of an operator and its operands. Nothing here but
`compiled` uses Grove's own code.
"""

import decimal
import json
import operator
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from tt_persist.grove._codegen.modules import generate
from tt_persist.grove._language.checker import check
from tt_persist.grove._language.source import Source

INPUT = """{
    n: Int, m: Int, d: Decimal, b: Bool, c: Bool, s: String, at: DateTime, end: DateTime
    maybe: Int?, o: { n: Int?, d: Decimal, b: Bool?, s: String }?
}"""
TYPES = ["Bool", "Bool", "Bool", "Int", "Decimal", "String"]
LEAVES = {
    "Bool": ["input.b", "input.c", "input.b", "input.c", "true", "false"],
    "Int": ["input.n", "input.m", "1", "2", "-1"],
    "Decimal": ["input.d", "2.0", "-0.5"],
    "String": ["input.s", '"a"', '"b"'],
    "DateTime": ["input.at", "input.end"],
}
OPTIONAL = {
    "Bool": ["input.o.b"],
    "Int": ["input.maybe", "input.o.n"],
    "Decimal": ["input.o.d"],
    "String": ["input.o.s"],
    "DateTime": [],
}
# Loosest first, as in the table of operators.
LEVELS = [["or"], ["and"], ["not"], ["==", "!=", "<", "<=", ">", ">="], ["??"], ["+", "-"], ["*"]]
LEVEL = {each: level for level, operators in enumerate(LEVELS) for each in operators}
STRICT = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}


def any_input(random):
    pick = random.choice
    numbers, decimals = [-1, 0, 1, 2], [Decimal("-0.5"), Decimal(2), Decimal("0.1")]
    times = [datetime(2030, 1, day, tzinfo=UTC) for day in (1, 2)]
    inner = {"n": pick([None, *numbers]), "d": pick(decimals), "b": pick([None, True, False])}
    return {
        "n": pick(numbers),
        "m": pick(numbers),
        "d": pick(decimals),
        "s": pick("ab"),
        "b": pick([True, False]),
        "c": pick([True, False]),
        "at": pick(times),
        "end": pick(times),
        "maybe": pick([None, *numbers]),
        "o": pick([None, inner | {"s": pick(["", "a"])}]),
    }


def any_tree(random, wanted, depth, present=frozenset()):
    """Return a tree of the wanted type, given the optional paths that are known not to be null."""
    pick = random.choice

    def inner(wanted, present=present):
        return any_tree(random, wanted, random.randint(depth // 2, depth - 1), present)

    if depth == 0 or wanted == "DateTime":
        return pick(LEAVES[wanted] + 3 * [x for x in OPTIONAL[wanted] if x in present])
    nullable = [x for x in OPTIONAL[wanted] if x not in present]
    if nullable and random.random() < 0.15:
        return ("??", pick(nullable), inner(wanted))
    if wanted == "String":
        return ("+", inner(wanted), inner(wanted))
    if wanted != "Bool":
        operands = [inner(wanted), inner(pick([wanted, "Int"]))]
        return (pick("+-*"), *random.sample(operands, 2))

    compared = pick(["Int", "Int", "Int", "Decimal", "String", "DateTime", "Bool"])
    optional = [x for x in OPTIONAL[compared] if x not in present]
    match pick(["and", "or", "and", "or", "not", "not", "order", "order", "order", "null"]):
        case "not":
            return ("not", inner("Bool"))
        case "and" | "or" as logic:
            left = inner("Bool")
            return (logic, left, inner("Bool", present | shown_present(left, logic == "and")))
        case "null" if optional:
            operands = [pick(optional), pick(["null", "null", inner(compared)])]
            return (pick(["==", "!="]), *random.sample(operands, 2))
    other = pick(["Int", "Decimal"]) if compared == "Decimal" else compared
    comparison = pick(["==", "!="] if compared == "Bool" else LEVELS[LEVEL["=="]])
    return (comparison, inner(compared), inner(other))


def shown_present(tree, outcome):
    """Return the optional paths that cannot be null if the tree has this outcome."""
    match tree:
        case ("not", operand):
            return shown_present(operand, not outcome)
        case ("and" | "or" as logic, left, right) if outcome == (logic == "and"):
            return shown_present(left, outcome) | shown_present(right, outcome)
        case (test, path, "null") | (test, "null", path) if outcome == (test == "!="):
            # The fields of `o` that are not optional themselves are there whenever `o` is.
            return {path, "input.o.d", "input.o.s"} if path.startswith("input.o.") else {path}
    return set()


def spell(tree, minimum_level=0):
    """Return the tree as Grove source, with no more parentheses than it needs."""
    if isinstance(tree, str):
        return tree
    symbol, *operands = tree
    level = LEVEL[symbol]
    if symbol == "not":
        text = f"not {spell(operands[0], level)}"
    else:
        # Comparisons do not chain, `??` groups to the right, and the others group to the left.
        left = spell(operands[0], level + (level == LEVEL["=="]))
        text = f"{left} {symbol} {spell(operands[1], level + (symbol != '??'))}"
    return text if level >= minimum_level else f"({text})"


def evaluate(tree, given):
    match tree:
        case ("not", operand):
            return not evaluate(operand, given)
        case ("and", left, right):
            return evaluate(left, given) and evaluate(right, given)
        case ("or", left, right):
            return evaluate(left, given) or evaluate(right, given)
        case ("??", left, right):
            value = evaluate(left, given)
            return evaluate(right, given) if value is None else value
        case (symbol, left, right):
            return STRICT[symbol](evaluate(left, given), evaluate(right, given))
    if not tree.startswith("input."):
        return json.loads(tree, parse_float=Fraction)
    value = given
    for field in tree.split(".")[1:]:
        value = None if value is None else value[field]
    return Fraction(value) if isinstance(value, Decimal) else value


class BareFlow:
    """Stands in for `Flow` in a workflow with no steps, so that it runs without a server."""

    def __init__(self, definition, payload):
        self.input = payload

    async def finish(self, result):
        with decimal.localcontext(prec=decimal.MAX_PREC):
            return result()


def compiled(output, expression):
    """Return the code of a workflow that returns the expression, and a function that runs it."""
    text = f"workflow a v1 {{ input: {INPUT} output: {output} return {expression} }}"
    (module,) = check([Source(Path("app/main.grove"), text)])
    code = generate(module)
    namespace = {"__name__": "generated"}
    exec(code, namespace)
    namespace["Flow"] = BareFlow
    (workflow,) = namespace["MODULE"].workflows

    def result_of(given):
        try:
            workflow().run(given).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("a workflow with no steps waited")

    return code, result_of
