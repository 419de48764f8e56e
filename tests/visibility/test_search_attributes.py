import dataclasses

import pytest
from temporalio.api.common.v1 import Payload, SearchAttributes

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist._api.search_attributes import (
    check_search_attributes,
    decode_attributes,
    encode_value,
    is_empty,
    with_types,
)
from tt_persist.testing.contract.visibility import NAMESPACE


def attributes(**json_by_name):
    return SearchAttributes(
        indexed_fields={
            name: Payload(metadata={"encoding": b"json/plain"}, data=data)
            for name, data in json_by_name.items()
        }
    )


@pytest.mark.parametrize(
    ("name", "data", "value"),
    [
        ("word", b'"a\\u0000"', "a\0"),
        ("word", b'["a"]', "a"),
        ("words", b'["a","b"]', ("a", "b")),
        ("words", b'"a"', ("a",)),
        ("text", '"é"'.encode(), "é"),
        ("int", b"-9223372036854775808", -(2**63)),
        ("double", b"3", 3.0),
        ("flag", b"false", False),
        ("time", b'"1970-01-01T01:00:00.000000001+01:00"', 1),
        ("time", b'"0001-01-01T00:00:00Z"', -62_135_596_800 * 10**9),
        ("TemporalChangeVersion", b'["v1"]', ("v1",)),
    ],
)
def test_values_decode_and_encode(name, data, value):
    given = attributes(**{name: data})
    check_search_attributes(given, NAMESPACE, Limits())
    [decoded] = decode_attributes(given, NAMESPACE)
    assert (decoded.name, decoded.value, type(decoded.value)) == (name, value, type(value))
    again = SearchAttributes(indexed_fields={name: encode_value(value, decoded.type)})
    assert decode_attributes(again, NAMESPACE) == [decoded]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("unknown", b"1", "no mapping defined for search attribute unknown"),
        ("word", b"1", "word of type Keyword: 1"),
        ("word", b'["a","b"]', "only a KeywordList"),
        ("word", b'"\\ud800"', "invalid value"),
        ("text", b'"\\ud800"', "invalid value"),
        ("word", b'"\xff"', "invalid value"),
        ("word", b"[" * 2000, "invalid value"),
        ("words", b'["a",null]', "KeywordList: null"),
        ("int", b"9223372036854775808", "of type Int"),
        ("int", b"1.5", "of type Int"),
        ("int", b"true", "of type Int"),
        ("double", b"NaN", "of type Double"),
        ("double", b"9" * 400, "of type Double"),
        ("time", b'"yesterday"', "year first"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_values_are_refused_and_never_indexed(name, data, cause):
    given = attributes(**{name: data})
    with pytest.raises(InvalidArgument, match=cause):
        check_search_attributes(given, NAMESPACE, Limits())
    assert decode_attributes(given, NAMESPACE) == []


@pytest.mark.parametrize("name", ["WorkflowId", "TemporalWorkerDeployment"])
def test_the_servers_own_attributes_cannot_be_set(name):
    with pytest.raises(InvalidArgument, match="can't be set"):
        check_search_attributes(attributes(**{name: b'"a"'}), NAMESPACE, Limits())


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"search_attribute_keys": 1}, "number of search attributes 2 exceeds limit 1"),
        ({"search_attribute_value_bytes": 2048}, "value size 3002 exceeds size limit 2048"),
        ({"search_attribute_value_bytes": 9999}, "a keyword holds at most 2560 bytes"),
    ],
)
def test_limits(limit, cause):
    given = attributes(int=b"1", word=b'"%b"' % (b"a" * 3000))
    with pytest.raises(InvalidArgument, match=cause):
        check_search_attributes(given, NAMESPACE, dataclasses.replace(Limits(), **limit))


def test_the_total_size_is_limited():
    with pytest.raises(InvalidArgument, match="total size"):
        check_search_attributes(attributes(int=b"1"), NAMESPACE, Limits(search_attributes_bytes=9))


def test_null_and_the_empty_list_unset():
    given = attributes(word=b"null", words=b"[ ]")
    given.indexed_fields["int"].metadata["encoding"] = b"binary/null"
    check_search_attributes(given, NAMESPACE, Limits())
    assert all(map(is_empty, given.indexed_fields.values()))
    assert decode_attributes(given, NAMESPACE) == []
    assert not is_empty(attributes(word=b'""').indexed_fields["word"])


def test_types_are_added_to_a_copy():
    given = attributes(words=b'["a"]')
    assert with_types(given, NAMESPACE).indexed_fields["words"].metadata["type"] == b"KeywordList"
    assert given == attributes(words=b'["a"]')
