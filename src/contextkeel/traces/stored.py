"""What a trace file holds: frames of MessagePack, only ever appended. A change here needs a new `VERSION`.

A frame that a crash or a full disk left torn fails its checksum, and readers go on at the next one.
"""

import struct
import zlib
from collections.abc import Iterator

import msgspec

VERSION = 1
DIGEST_BYTES = 12
_MAGIC = b"\xffKT\xfe"
_HEAD = struct.Struct("<4sII")  # the magic, and the length and checksum of what follows


class _Stored(msgspec.Struct, array_like=True, frozen=True):
    pass


class Header(_Stored, tag=0, frozen=True):
    nonce: bytes  # tells the file from an earlier one of the same name
    tenant: bytes


class Copied(_Stored, tag=0, frozen=True):
    """A run of the base's pieces."""

    first: int
    count: int


class New(_Stored, tag=1, frozen=True):
    digest: bytes
    size: int


class Body(_Stored, tag=1, frozen=True):
    """A request's bytes, as a list of pieces. It rests only on earlier frames of the same file."""

    id: bytes
    base: bytes  # the id of a body that it is much like, or empty
    recipe: list[Copied | New | bytes]  # a bare digest is a piece that another body brought
    deflated: bytes  # the new pieces, one after another


class Came(_Stored, tag=0, frozen=True):
    time: float
    format: str
    url: str
    model: str
    body: bytes
    is_masked: bool


class Lineage(_Stored, tag=1, frozen=True):
    """Short hashes of the history's starts, by which a turn finds the one before it."""

    messages: int  # without the system prompt
    whole: bytes
    before_reply: bytes  # up to the model's last reply; empty if there is none
    doublings: list[bytes]  # of the first 1, 2, 4, 8… messages
    setting: bytes = b""  # of the model and the prompt


class Sent(_Stored, tag=2, frozen=True):
    time: float
    purpose: str
    url: str  # empty if it is the one that came
    body: bytes
    is_masked: bool


class Answered(_Stored, tag=3, frozen=True):
    sent_at: float  # says which call
    status: int


class Happened(_Stored, tag=4, frozen=True):
    kind: str
    model: str
    details: bytes  # JSON


class Ended(_Stored, tag=5, frozen=True):
    time: float
    status: int | None  # the one that the client got


Note = Came | Lineage | Sent | Answered | Happened | Ended


class TurnPart(_Stored, tag=2, frozen=True):
    """It follows the bodies that it names."""

    turn: bytes
    notes: list[Note]


Frame = Header | Body | TurnPart
_decode = msgspec.msgpack.Decoder(Frame).decode


def framed(frame: Frame) -> bytes:
    payload = msgspec.msgpack.encode(frame)
    return _HEAD.pack(_MAGIC, len(payload), zlib.crc32(payload)) + payload


def frames_in(data: bytes) -> Iterator[tuple[Frame, int]]:
    """Each whole frame, and where it ends."""
    view, position = memoryview(data), 0
    while 0 <= (start := data.find(_MAGIC, position)) <= len(data) - _HEAD.size:
        _, length, checksum = _HEAD.unpack_from(data, start)
        end, position = start + _HEAD.size + length, start + 1
        if end <= len(data) and zlib.crc32(payload := view[start + _HEAD.size : end]) == checksum:
            try:
                yield _decode(payload), (position := end)
            except msgspec.DecodeError:  # zeros after a power cut pass for an empty frame
                continue
