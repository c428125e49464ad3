"""Whatever bytes a runner sends, the judge gets a valid message or a clean refusal."""

import json
import math
import socket
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbench_core._contracts.messages import protocol as p
from kernelbench_core._contracts.messages.channel import BadMessage, Channel, ChannelClosed

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)

TRUE_REPLIES = [
    p.Done(),
    p.Reading(wall_us=3.5, attribution=p.Attribution(own_us=1, traced=True)),
    p.Samples(times_us=[1, 2], launches=[1, 1]),
    p.Exported(outputs={"output": p.OutputKind(dtype="float32", shape=[2], device="cpu")}),
    p.Adopted(copied=["weight"], unmatched=[]),
    p.Varied(built=True, is_held_alike=True, has_stand_ins=False),
    p.Failed(failure=p.Failure(status="runtime_error", summary="It fell.", next_step="Fix it.")),
]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)


def framed(body):
    return struct.pack("<I", len(body)) + body


def named(message, fields):
    return f"{type(message).__name__} {fields}".encode()


def receive(sent, *, then_close=True):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(sent)
        if then_close:
            theirs.shutdown(socket.SHUT_WR)
        channel = Channel(ours, max_message_bytes=p.MAX_REPLY_BYTES)
        return channel.receive(p.REPLIES, time.monotonic() + (5 if then_close else 0.01))


def numbers_in(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(each)
    elif isinstance(value, float):
        yield value


@pytest.mark.parametrize("reply", TRUE_REPLIES, ids=lambda reply: type(reply).__name__)
def test_a_true_reply_arrives_whole_and_a_part_of_one_never_does(reply):
    sent = framed(named(reply, reply.model_dump_json()))
    assert receive(sent) == reply
    for length in range(len(sent)):
        with pytest.raises(ChannelClosed):
            receive(sent[:length])
    with pytest.raises(TimeoutError):
        receive(sent[:-1], then_close=False)


@quick
@given(noise=st.binary(max_size=200), is_framed=st.booleans())
def test_noise_is_refused(noise, is_framed):
    with pytest.raises((BadMessage, ChannelClosed)):
        receive(framed(noise) if is_framed else noise)


@quick
@given(reply=st.sampled_from(TRUE_REPLIES), value=json_values, data=st.data())
def test_a_forged_field_is_refused_or_harmless(reply, value, data):
    fields = reply.model_dump()
    name = data.draw(st.sampled_from([*fields, "status", "speedup"]))
    try:
        received = receive(framed(named(reply, json.dumps(fields | {name: value}))))
    except BadMessage:
        return
    assert name in fields
    assert all(0 <= each < math.inf for each in numbers_in(received.model_dump()))


@pytest.mark.parametrize(
    "sent",
    [
        struct.pack("<I", p.MAX_REPLY_BYTES + 1),
        framed(b"Done " + b"[" * 50_000),
        framed(b'Reading {"wall_us": NaN}'),
        framed(b'Reading {"wall_us": -1}'),
        framed(b'Finished {"outcome": {}}'),
        framed(b"cos\ngetpid\n(tR."),
    ],
    ids=["too-long", "too-deep", "nan", "negative", "the-judges-message", "a-pickle"],
)
def test_a_hostile_message_is_refused_at_once(sent):
    with pytest.raises(BadMessage):
        receive(sent, then_close=False)
