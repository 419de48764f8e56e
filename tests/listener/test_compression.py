"""The decoding of header blocks, against `hpack`'s encoder and decoder."""

import random

import hpack
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.listener.support import fields_of
from tt_persist._grpc import compression
from tt_persist._grpc.allowance import Allowance
from tt_persist._grpc.compression import FieldDecoder
from tt_persist._grpc.frames import ErrorCode, ProtocolError
from tt_persist._grpc.headers import HeadDecoder, HeadKind

LIST_BYTES = 8000
TEXT = st.sampled_from([b":path", b"te", b"a", b"b", b"c" * 1500, b"d" * 4100]) | st.binary()
FIELD = st.builds(hpack.HeaderTuple, TEXT, TEXT) | st.builds(
    hpack.NeverIndexedHeaderTuple, TEXT, TEXT
)
CLIENT = [("te", "trailers"), ("client-name", "temporal-go"), ("user-agent", "grpc-go/1.70.0")]


def assert_decoded_as_by_hpack(blocks):
    ours, theirs = FieldDecoder(LIST_BYTES), hpack.Decoder(LIST_BYTES)
    for block in blocks:
        try:
            expected = theirs.decode(block, raw=True)
        except hpack.HPACKError:
            with pytest.raises(ProtocolError) as caught:
                ours.decode(block)
            assert caught.value.code == ErrorCode.COMPRESSION
            return
        fields = ours.decode(block)
        assert [(n.encode("latin-1"), v.encode("latin-1")) for n, v, _ in fields] == expected


@given(st.lists(st.tuples(st.lists(FIELD), st.booleans(), st.none() | st.integers(0, 4097))))
def test_what_an_encoder_makes_is_decoded_as_hpack_does(requests):
    encoder, blocks = hpack.Encoder(), []
    for fields, huffman, table_bytes in requests:
        if table_bytes is not None:
            encoder.header_table_size = table_bytes
        blocks.append(encoder.encode(fields, huffman))
    assert_decoded_as_by_hpack(blocks)


@given(st.lists(st.binary(max_size=8)))
@example([b"\x80"])  # There is no entry 0.
@example([b"\xbe"])  # The dynamic table is empty.
@example([b"\xff"])
@example([b"\xff" * 100])
@example([b"\x41"])
@example([b"\x41\x02a"])
@example([b"\x41\x81\xff"])
@example([b"\x82\x20"])  # The table's size comes first.
@example([b"\x41\x01a", b"\xbe", b"\x20\x3f\xe1\x1f", b"\xbe"])  # It is emptied, and grows again.
@example([b"\x82" * 190, b"\x82" * 191])  # Each counts for 42 bytes.
def test_any_bytes_are_decoded_or_refused_as_hpack_does(blocks):
    assert_decoded_as_by_hpack(blocks)


def test_damaged_blocks_are_decoded_or_refused_as_hpack_does():
    chance = random.Random(1)
    for _ in range(500):
        encoder = hpack.Encoder()
        blocks = [bytearray(encoder.encode(fields_of(name, *CLIENT))) for name in "aba"]
        damaged = chance.choice(blocks)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        assert_decoded_as_by_hpack(map(bytes, blocks))


@pytest.fixture
def decoded_names(monkeypatch):
    """The name of each field that is decoded and checked, as opposed to remembered."""
    names, field = [], compression._field
    monkeypatch.setattr(compression, "_field", lambda *pair: names.append(pair[0]) or field(*pair))
    return names


@pytest.mark.parametrize("sort", [hpack.HeaderTuple, hpack.NeverIndexedHeaderTuple])
def test_only_the_fields_that_vary_are_decoded_again(decoded_names, sort):
    encoder, decoder = hpack.Encoder(), HeadDecoder(Allowance())
    for number in range(20):
        decoded_names.clear()
        varying = sort("grpc-timeout", f"{number}S"), sort("traceparent", f"00-{number:032x}")
        head = decoder.decode(encoder.encode(fields_of("echo", *CLIENT, *varying)))
        assert (head.path, head.timeout_seconds) == ("/s/echo", number)
        assert head.metadata == (*CLIENT[1:], varying[1])
        assert not number or decoded_names == ["grpc-timeout", "traceparent"]


def test_a_block_that_is_repeated_is_not_decoded_again(decoded_names):
    encoder, decoder = hpack.Encoder(), HeadDecoder(Allowance())
    fields = fields_of("echo", hpack.NeverIndexedHeaderTuple("authorization", "Bearer a"))
    heads = [decoder.decode(encoder.encode(fields)) for _ in range(5)]
    assert heads[1] is heads[4]
    assert decoded_names.count("authorization") == 2


@pytest.mark.parametrize("field", [("x", "a\nb"), ("X", "a"), ("", "a"), (":x", "a"), ("te", "\0")])
def test_a_malformed_field_stays_malformed_in_the_table(field):
    encoder, decoder = hpack.Encoder(), HeadDecoder(Allowance())
    for _ in range(3):
        assert decoder.decode(encoder.encode(fields_of("echo", field))).kind is HeadKind.MALFORMED
    assert decoder.decode(encoder.encode(fields_of("echo"))).kind is HeadKind.GRPC
