"""Any text gives a located error, or a program whose code loads.

Set GROVE_FUZZ_EXAMPLES for a longer run.
"""

import ast
import os
import re
from pathlib import Path

from hypothesis import HealthCheck, event, given, seed, settings
from hypothesis import strategies as st

from tests.grove.support import EXAMPLE, HOSTILE
from tt_persist.grove import SourceError
from tt_persist.grove._codegen.layout import quoted
from tt_persist.grove._codegen.modules import generate
from tt_persist.grove._language.checker import check
from tt_persist.grove._language.source import Source

ORDERS = re.sub(
    r"(billing|shipping)::|^(project|module) \w+",
    "",
    "\n".join(path.read_text() for path in sorted(EXAMPLE.glob("*.grove"))),
    flags=re.MULTILINE,
)
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\w+(?:\.\d+)?|::|\?\?|[=!<>]=|\S')
SAMPLES = [TOKEN.findall(re.sub("//.*", "", x)) for x in (ORDERS, HOSTILE.read_text("utf-8"))]
WORDS = sorted({token for sample in SAMPLES for token in sample} | {"until", "fetch", "v9"})
NAMES = [word for word in WORDS if word.isidentifier()]


def fuzzed(*strategies):
    examples = int(os.environ.get("GROVE_FUZZ_EXAMPLES", "100"))
    options = settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(examples)(options(given(*strategies)(test)))


def program_or_error(text):
    source = Source(Path("app/main.grove"), text)
    try:
        modules = check([source])
    except SourceError as error:
        assert error.problems
        for problem in error.problems:
            assert 1 <= problem.column <= len(source.lines[problem.line - 1]) + 1
            assert len(str(problem).splitlines()) == 3
        return None
    for module in modules:
        code = generate(module)
        namespace = {"__name__": "generated"}
        exec(code, namespace)
        assert len(namespace["MODULE"].workflows) == len(module.workflows)
        assert len(namespace["MODULE"].activities) == len(module.activities)
    return modules


def test_the_samples_are_programs():
    assert all(program_or_error(" ".join(sample)) for sample in SAMPLES)


@fuzzed(st.text() | st.lists(st.sampled_from(WORDS) | st.text(max_size=2)).map(" ".join))
def test_any_text(text):
    program_or_error(text)


@fuzzed(st.randoms(use_true_random=False))
def test_damaged_programs(random):
    tokens = list(random.choice(SAMPLES))
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(tokens))
        match random.choice(["rename", "rename all", "replace", "copy"]):
            case "rename" if tokens[at].isidentifier():
                tokens[at] = random.choice(NAMES)
            case "rename all" if tokens[at].isidentifier():
                name = random.choice(NAMES)
                tokens = [name if token == tokens[at] else token for token in tokens]
            case "replace":
                tokens[at : at + random.randint(0, 3)] = random.choices(
                    WORDS, k=random.randint(0, 2)
                )
            case _:
                start = random.randrange(len(tokens))
                tokens[at:at] = tokens[start : start + random.randint(1, 12)]
    event("program" if program_or_error(" ".join(tokens)) else "error")


LEAVES = ["input.n", "input.d", "input.b", "input.s", "input.o", "input.o.n", "input.o.b", "input"]
LEAVES += ["input.at", "1", "-2.5", '"s"', "true", "null", "[]", "{}", "{ n: 1 }", "workflow_id"]
OPERATORS = ["and", "or", "==", "!=", "<", ">=", "??", "+", "-", "*"]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map(lambda x: f"({' '.join(x)})")
        | inner.map("(not {})".format)
        | inner.map("[{}]".format)
    ),
    max_leaves=5,
)


@fuzzed(EXPRESSIONS)
def test_any_expression(expression):
    for wanted in ("Bool", "Decimal?", "String", "[Int]", "{ n: Int? }?"):
        program_or_error(f"""workflow a v1 {{
            input: {{ n: Int, d: Decimal, b: Bool, s: String, at: DateTime
                      o: {{ n: Int?, b: Bool? }}? }}
            output: {wanted}
            return {expression}
        }}""")


@fuzzed(st.text() | st.text("\"'\\\n{}#"))
def test_any_string_becomes_the_same_literal(text):
    literal = quoted(text)
    assert literal.isascii() and literal.isprintable()
    assert ast.literal_eval(literal) == text
