"""Any text gives a located error or a program whose code loads, and expressions compute rightly.

Set GROVE_FUZZ_EXAMPLES for a longer run.
"""

import json
import os
import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, event, given, seed, settings
from hypothesis import strategies as st

from tests.grove.expressions import TYPES, any_input, any_tree, compiled, evaluate, spell
from tests.grove.support import EXAMPLE, HOSTILE
from tt_persist.grove import SourceError
from tt_persist.grove._codegen.modules import generate
from tt_persist.grove._codegen.workflows import WorkflowWriter
from tt_persist.grove._language import expressions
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


EXAMPLES = int(os.environ.get("GROVE_FUZZ_EXAMPLES", "100"))


def fuzzed(*strategies):
    options = settings(
        max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(EXAMPLES)(options(given(*strategies)(test)))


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


def check_random_expressions():
    random = Random(EXAMPLES)
    for _ in range(EXAMPLES):
        wanted = random.choice(TYPES)
        trees = [any_tree(random, wanted, depth=random.randint(1, 3)) for _ in range(20)]
        _, result_of = compiled(f"[{wanted}]", f"[{', '.join(map(spell, trees))}]")
        for values in [any_input(random) for _ in range(8)]:
            for tree, result in zip(trees, result_of(values), strict=True):
                assert result == evaluate(tree, values), f"wrong value: {spell(tree)}, {values}"


def test_well_typed_expressions_compute_what_they_mean():
    check_random_expressions()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (r"(?<!\w)\(([^()]* [-+] [^()]*)\)", r"\1"),
        (r"(?<!\w)\(([^()]* or [^()]*)\)", r"\1"),
        (r"(?<!\w)\(([^()]* else [^()]*)\)", r"\1"),
        (" <= ", " < "),
        (" - ", " + "),
    ],
    ids=["sums unbracketed", "or unbracketed", "fallback unbracketed", "< for <=", "+ for -"],
)
def test_a_fault_planted_in_the_generator_is_caught(monkeypatch, right, wrong):
    code = WorkflowWriter._code
    monkeypatch.setattr(
        WorkflowWriter, "_code", lambda *arguments: re.sub(right, wrong, code(*arguments))
    )
    with pytest.raises(AssertionError, match="wrong value"):
        check_random_expressions()


@pytest.mark.parametrize("table", ["_OPPOSITE", "_MIRRORED"])
def test_a_fault_planted_in_the_checkers_rewrites_is_caught(monkeypatch, table):
    rewrites = getattr(expressions, table)
    monkeypatch.setitem(rewrites, "<", rewrites["<="])
    with pytest.raises(AssertionError, match="wrong value"):
        check_random_expressions()


def test_the_deepest_expression_compiles():
    _, result_of = compiled("Int", "input.n" + " - 1" * 63)
    assert result_of({"n": 63}) == 0


@fuzzed(st.text() | st.text("\"'\\\n{}#"))
def test_any_string_becomes_the_same_literal(text):
    code, result_of = compiled("String", json.dumps(text))
    assert code.isascii() and code.replace("\n", "").isprintable()
    assert result_of({}) == text
