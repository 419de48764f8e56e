"""Messages come out of a stream as they went in, wherever the stream is cut into reads."""

import random

import pytest

from tests.rpc.links import frame
from tt_persist._cluster.peers import frames
from tt_persist._cluster.peers.frames import FRAME_BYTES, FrameReader, ProtocolError
from tt_persist._cluster.peers.send_queue import SendQueue

SIZES = (0, 1, 100, FRAME_BYTES - 1, FRAME_BYTES, FRAME_BYTES + 1, 2 * FRAME_BYTES, 600_000)


@pytest.mark.parametrize("keeps_order", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_what_is_not_withdrawn_arrives_whole(seed, keeps_order):
    chance = random.Random(seed)
    queue, sent, stream = SendQueue(keeps_order=keeps_order), {}, bytearray(frames.greeting())
    for call_id in range(1, 40):
        sent[call_id] = frames.CALL, call_id, chance.randbytes(chance.choice(SIZES))
        queue.put(*sent[call_id])
        if chance.random() < 0.3 and queue.withdraw(withdrawn := chance.randint(1, call_id)):
            del sent[withdrawn]
        if chance.random() < 0.4:
            stream += queue.take()
    while queue:
        stream += queue.take()
    assert queue.waiting_bytes == 0

    reader, received = FrameReader(max(SIZES)), []
    while stream:
        size = chance.choice((1, 5, 13, 1000, 100_000))
        received += reader.read(bytes(stream[:size]))
        del stream[:size]
    if not keeps_order:
        received.sort()
    assert received == list(sent.values())


def test_a_small_answer_goes_ahead_of_the_rest_of_a_large_one():
    queue, reader = SendQueue(keeps_order=False), FrameReader(100 * FRAME_BYTES)
    queue.put(frames.RESPONSE, 1, bytes(100 * FRAME_BYTES))
    assert reader.read(frames.greeting() + queue.take()) == []
    queue.put(frames.RESPONSE, 2, b"small")
    assert reader.read(queue.take()) == [(frames.RESPONSE, 2, b"small")]
    assert not queue.withdraw(1)


def test_a_message_over_the_limit_is_refused_before_its_end():
    reader, part = FrameReader(2 * FRAME_BYTES), frame(frames.PART, 1, bytes(FRAME_BYTES))
    assert reader.read(frames.greeting() + 2 * part) == []
    with pytest.raises(ProtocolError, match=f"over {2 * FRAME_BYTES} bytes"):
        reader.read(part)
