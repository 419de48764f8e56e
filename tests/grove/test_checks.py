"""Each source marks with `@` the place that its one problem must point to."""

import difflib
import random
from pathlib import Path

import pytest

from tt_persist.grove import SourceError
from tt_persist.grove._language.checker import check
from tt_persist.grove._language.source import Source

LIBRARY = """
type Item { sku: String, price: Decimal }
signal note { payload: String }
service tax { operation quote { input: { amount: Decimal }, output: Decimal } }
activity buy v1 { input: { item: Item, count: Int }, output: { id: String }, python: shop.buy }
activity log v2 { input: { text: String }, python: shop.log }
"""
INPUT = "input: { item: lib::Item, spare: lib::Item?, n: Int, at: DateTime, text: String? }"


def problems_of(text):
    with pytest.raises(SourceError) as caught:
        check([Source(Path("app/main.grove"), text), Source(Path("app/lib.grove"), LIBRARY)])
    return caught.value.problems


def assert_reports(marked, message):
    before, _, after = marked.partition("@")
    (problem,) = problems_of(before + after)
    assert message in problem.message
    assert (problem.line, problem.column) == (
        before.count("\n") + 1,
        len(before.split("\n")[-1]) + 1,
    )


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("@workflw a v1 {}", "expected 'activity', 'module', 'project', 'retry_policy', 'service'"),
        ("workflow a @{}", "expected a version such as v1, found '{'"),
        ("workflow a @v0 {}", "expected a version such as v1, found 'v0'"),
        ("workflow a v1 @{\n  search {}\n", "this '{' is never closed"),
        ("type A {} @}", "found '}'"),
        ("project@", "expected a name, found the end of the file"),
        ("project acme@-shop", "a name has only letters, digits and underscores"),
        ("type A { @a String }", "expected '}' or a name followed by ':', found 'a'"),
        ("type A { a: @}", "expected a type, found '}'"),
        ("type A { a: String@; }", "Grove has no semicolons"),
        ("@# note", "comments start with //"),
        ("@/* note", "no closing */"),
        ("@\x00", "unexpected character U+0000"),
        ("type @__A {}", "two underscores"),
        ("type @" + "A" * 101 + " {}", "at most 100 characters"),
        ('signal a { name: @"a\n" }', "does not end on its line"),
        ("signal a { name: @'a' }", "straight double quotes"),
        (r'signal a { name: @"\q" }', "bad escape"),
        (r'signal a { name: @"\ud800" }', "surrogate"),
        ('signal a { name: @"" }', "a string of 1 to 1,000 bytes"),
        ("retry_policy { backoff: @5sec }", "the units are ms, s, m, h and d"),
        ("retry_policy { backoff: 5 @s }", "a duration has no space"),
        ("activity a v1 { retry_policy: { max_attempts: @5 } }", "takes no ':' before its block"),
        ("retry_policy { backoff: @5 }", "'backoff' takes a duration"),
        ("retry_policy { backoff: @0s }", "from 1ms to 36500d"),
        ("retry_policy { backoff: 2m, max_backoff: @1m }", "no shorter than 'backoff'"),
        ("retry_policy { max_attempts: @0 }", "a whole number from 1"),
        ("retry_policy { coefficient: @0.5 }", "at least 1"),
        ("retry_policy { @max_attempt: 1 }", "did you mean 'max_attempts'?"),
        ("retry_policy { backoff: 1s\n@backoff: 2s }", "given twice; first on line 1"),
        ("module a @module b", "given twice"),
        ("type A { a: @string }", "did you mean 'String'?"),
        ("type A { a: @Float }", "the built-in types are String, Int, Bool, Decimal, DateTime"),
        ("type A { a: [@Item] }", "did you mean 'lib::Item'?"),
        ("type A { a: @other::Item }", "unknown module 'app::other'"),
        ("type @Int {}", "built-in"),
        ("type @A { b: [B] } type B { a: A? }", "cycle: A -> B -> A"),
        ("type A { a: " + "[" * 31 + "@[Int" + "]" * 32 + " }", "beyond the limit of 32"),
        ("workflow a v1 {}\nworkflow @a v1 {}", "duplicate workflow 'a v1'; first declared at"),
        ("activity @a v1 {}", "needs 'python: module.function' or 'fetch: service.operation'"),
        ('activity a v1 { python: @"os.system" }', "without quotes"),
        ("activity a v1 { python: a.b, input: @Int }", "a record, such as { value: Int }"),
        ("activity a v1 { fetch: lib::tax.@quot }", "did you mean 'quote'?"),
        ("activity a v1 { fetch: lib::tax.quote, output: @Int }", "the same type as in tax.quote"),
        ("workflow @a v1 { output: Int }", "no 'return'"),
        ("workflow a v1 { @return 1 }", "declare its type with 'output:'"),
        ("workflow a v1 { output: Int return input.@n }", "declares no input"),
        (
            "workflow a v1 { search { k: 1 } } workflow a v2 { search { @k: true } }",
            "Bool here, Int",
        ),
    ],
)
def test_declarations(marked, message):
    assert_reports(marked, message)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("step a = @lib::log::v2", "expected 'call', 'fail', 'fetch', 'send', 'sleep' or 'wait'"),
        ("step a = call lib::@log { text: 1 }", "as in lib::log::v2"),
        ("step a = call log @v2", "joined by '::'"),
        ("step a = call lib@.log", "joined by '::'"),
        ("step a = sleep 1s when input.n @= 1", "is written '=='"),
        ("step a = call lib::log::@v1", "has no v1; it has v2"),
        ("step a = call lib::@lgo::v2", "did you mean 'log'?"),
        ("step a = call @lib::buy::v1", "buy.input needs 'item', 'count'"),
        ('step a = call lib::log::v2 { @txt: "" }', "did you mean 'text'?"),
        ("step a = call lib::log::v2 { text: @input.n + 1 }", "expected String, found Int"),
        ("step a = call lib::log::v2 { text: @null }", "expected String, found null"),
        ("step a = call lib::log::v2 { text: @input.text }", "give a fallback with '??'"),
        ("step a = call lib::log::v2 with @input", "its field 'text' is String?, not String"),
        ("step a = call lib::buy::v1 with @input", "it has no field 'count'"),
        ("step a = fail @input.spare.sku when input.spare == null", "found String?"),
        ("step a = fail @input.text when input.text != null or input.n > 0", "found String?"),
        ("step a = fail input.item.@skus", "did you mean 'sku'?"),
        ("step a = fail @inptu.text", "did you mean 'input'?"),
        ('step a = fail @input.item.sku ?? ""', "never null"),
        ('step a = fail "n is " @+ input.n', "'+' does not apply to String and Int"),
        ("step a = sleep 1s when @input.n", "expected Bool, found Int"),
        ('step a = sleep 1s when input.at @< "2030"', "DateTime and String"),
        ("step a = sleep 1s when input.item @== input.item", "Item and Item"),
        ("step a = sleep 1s when input.n > @9223372036854775808", "an Int has 64 bits"),
        ("step a = sleep 1s when 0 < input.n" + " + 1" * 63 + " @+ 1", "limit of 64 levels"),
        ("step a = sleep until @input.n", "expected DateTime"),
        ("step a = sleep 1s after @b", "unknown step 'b'"),
        ("step a = sleep 1s step b = fail @a", "write 'after a'"),
        ("step a = sleep 1s\nstep @a = sleep 2s", "given twice"),
        ("step @input = sleep 1s", "cannot name a step"),
        ("step @a = sleep 1s after a", "cycle: a -> a"),
        ("step @a = fail b step b = wait lib::note after c step c = fail a", "a -> b -> c -> a"),
        ('step a = send @lib::note to "x"', "add 'with VALUE'"),
        ("step a = wait lib::note timeout 1s step b = fail @a", "found String?"),
        ("search { price: @input.item.price }", "String, Int, Bool or DateTime, not Decimal"),
        ("search { @WorkflowId: input.n }", "keeps the search attribute"),
    ],
)
def test_workflows(marked, message):
    assert_reports(f"workflow main v1 {{\n{INPUT}\n{marked}\n}}", message)


def test_all_problems_are_reported_in_order_with_their_lines():
    text = "workflow a v1 {\n\tstep x = fail 1\n}\ntype A { a: Strng }"
    assert str(SourceError(problems_of(text))).splitlines() == [
        f"{Path('app/main.grove')}:2:16: type mismatch: expected String, found Int",
        "        step x = fail 1",
        "                      ^",
        f"{Path('app/main.grove')}:4:13: unknown type 'Strng'; did you mean 'String'?",
        "    type A { a: Strng }",
        "                ^",
    ]


def test_limits_on_counts():
    steps = "".join(f"step s{n} = sleep 1s after s{n + 1}\n" for n in range(1001))
    assert "at most 1,000 steps" in problems_of(f"workflow a v1 {{ {steps} }}")[0].message
    chain = "".join(f"type T{n} {{ next: T{n + 1} }}" for n in range(2000)) + "type T2000 {}"
    assert "nested beyond the limit of 32" in problems_of(chain)[0].message
    wide = "type W {" + "".join(f"f{n}: Int? " for n in range(5000)) + "}"
    many = wide + "workflow a v1 { output: [W] return [" + "{}," * 5000 + "] }"
    assert "over 200,000 fields" in problems_of(many)[0].message
    assert len(problems_of("".join(f"type T{n} {{ a: Nope }}\n" for n in range(500)))) == 100


def test_suggestions_compare_each_unknown_name_with_few_others(monkeypatch):
    compared = []
    ratio = difflib.SequenceMatcher.ratio
    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", lambda x: compared.append(1) or ratio(x))
    names = ["".join(random.Random(n).choices("abcdefgh", k=99)) for n in range(200)]
    known = "".join(f"type T{name} {{}}\n" for name in names)
    unknown = "".join(f"f{n}: T{name[:50]}{name[51:]}\n" for n, name in enumerate(names[:20]))
    problems = problems_of(f"{known} type A {{ {unknown} }}")
    assert [x.message.partition("; ")[2] for x in problems] == [
        f"did you mean 'T{name}'?" for name in names[:20]
    ]
    assert len(compared) <= len(problems) * len(names) / 10
