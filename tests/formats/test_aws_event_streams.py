import json
import random
import struct
from zlib import crc32

from botocore.eventstream import EventStreamBuffer

from contextkeel.formats.eventstream import EventStream, write_event, write_exception

FRAMES = [write_event("first", {"text": "héllo\n\n"}), write_event("second", {}), write_exception(429, "Slow down")]
STREAM = b"".join(FRAMES)


def framed(headers, payload):
    lengths = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)


def text_header(name, value):
    return bytes([len(name), *name, 7, 0, len(value), *value])


def test_botocore_reads_what_we_write():
    buffer = EventStreamBuffer()
    buffer.add_data(STREAM)
    first, _, last = buffer
    assert (first.headers[":event-type"], json.loads(first.payload)) == ("first", {"text": "héllo\n\n"})
    assert (last.headers[":exception-type"], last.to_response_dict()["status_code"]) == ("throttlingException", 400)


def test_frames_are_the_same_however_the_bytes_arrive():
    rng = random.Random(0)
    for _ in range(200):
        framing, cuts = EventStream(), sorted(rng.choices(range(len(STREAM)), k=rng.randrange(40)))
        chunks = [STREAM[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert [frame for chunk in chunks for frame in framing.feed(chunk)] == FRAMES and not framing.rest


def test_any_changed_byte_ends_the_stream_in_an_error():
    for at in range(len(FRAMES[0]), len(FRAMES[0]) + len(FRAMES[1])):
        framing = EventStream()
        good, last = framing.feed(STREAM[:at] + bytes([STREAM[at] ^ 1]) + STREAM[at + 1 :])
        assert good == FRAMES[0] and "checksum" in EventStream.payload_of(last)["error"]["message"]
        assert not framing.feed(STREAM) and not framing.rest


def test_events_and_errors_are_read_among_headers_of_other_types():
    others = b"\x01a\x00" + b"\x01b\x04\0\0\0\7" + b"\x01c\x06\0\2\7\7" + b"\x01d\x09" + bytes(16)
    assert EventStream.payload_of(framed(others + text_header(b":event-type", b"said"), b"[1]")) == {"said": [1]}
    assert EventStream.payload_of(FRAMES[2])["error"] == {"type": "throttlingException", "message": "Slow down"}
    named = {b":message-type": b"error", b":error-code": b"Oops", b":error-message": b"It broke"}
    error = framed(others + b"".join(text_header(*pair) for pair in named.items()), b"")
    assert EventStream.payload_of(error)["error"] == {"type": "Oops", "message": "It broke"}


def test_half_a_frame_says_nothing_and_a_plain_body_is_left_whole():
    assert not any(EventStream.data_of(FRAMES[0][:length]) for length in range(len(FRAMES[0])))
    framing = EventStream()
    assert not framing.feed(b'{"message": "not a stream"}') and framing.rest == b'{"message": "not a stream"}'
