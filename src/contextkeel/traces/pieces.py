"""Splits bytes into pieces whose ends follow from their content, so the same text gives the same pieces anywhere.

The rules suit JSON, but nothing is parsed: any bytes are split, and their pieces always join up to them again.
"""

import re
import zlib
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count

from contextkeel.memo import Memo
from contextkeel.traces.stored import DIGEST_BYTES

SHORTEST, LONGEST = 256, 2048  # bytes, for the pieces of a long text
REMEMBERED_BYTES, REMEMBERED_PIECES = 64 << 20, 200_000
_BLOCK = 1 << 16
_TEXT = rb'(?:[^"\\]|\\.){64}'
_LONG_TEXT = re.compile(_TEXT)
_QUOTE = re.compile(rb'"(?<!\\")')
_OBJECT_ENDS_OR_TEXT_BEGINS = re.compile(rb'"(?<!\\")(?:\s*[}\]]+|(?=%b))' % _TEXT)
_BREAKS = (rb"\n", b" ", "。".encode(), rb"\u3002")


@dataclass(slots=True)
class Pieces:
    body: bytes
    digests: bytearray = field(default_factory=bytearray)  # one after another
    bounds: list[int] = field(default_factory=lambda: [0])  # piece n reaches from bounds[n] to bounds[n + 1]
    like: bytes = b""  # the id of the remembered body with which it shares most
    id: bytes = b""

    def __getitem__(self, number: int) -> bytes:
        return self.body[self.bounds[number] : self.bounds[number + 1]]

    def add(self, its_digest: bytes, end: int) -> None:
        self.digests += its_digest
        self.bounds.append(end)

    def follow(self, other: "Pieces", first: int) -> int:
        """Takes over the other's pieces from `first` on, as far as the bytes agree. Gives how many bytes that was."""
        here, there = self.bounds[-1], other.bounds[first]
        stop = bisect_right(other.bounds, there + common_length(self.body, here, other.body, there)) - 1
        ends, shift = other.bounds[first + 1 : stop + 1], here - there
        self.digests += other.digests[first * DIGEST_BYTES : stop * DIGEST_BYTES]
        self.bounds += [end + shift for end in ends] if shift else ends
        return self.bounds[-1] - here


class Splitter:
    """A request mostly repeats a recent one. Comparing the two is far quicker than splitting and hashing it anew."""

    def __init__(self) -> None:
        self._recent: dict[int, Pieces] = {}  # by slot, oldest first; a body takes the slot of the one it outgrew
        self._slot_of: Memo[bytes, int] = Memo(REMEMBERED_PIECES)
        self._new_slots, self._bytes = count(), 0

    def split(self, body: bytes) -> Pieces:
        pieces, shared, fresh = Pieces(body), Counter[int](), list[bytes]()
        while (start := pieces.bounds[-1]) < len(body):
            end = _end_of_piece(body, start)
            pieces.add(its_digest := digest(body[start:end]), end)
            slot = self._slot_of.get(its_digest)
            if slot in self._recent and (place := place_of(its_digest, self._recent[slot].digests)) is not None:
                shared[slot] += end - start + pieces.follow(self._recent[slot], place + 1)
            else:
                fresh.append(its_digest)
        pieces.id = digest(pieces.digests)
        self._remember(pieces, shared, fresh)
        return pieces

    def _remember(self, pieces: Pieces, shared: Counter[int], fresh: list[bytes]) -> None:
        slot, size = shared.most_common(1)[0] if shared else (-1, 0)
        if likest := self._recent.get(slot):
            pieces.like = likest.id
        if likest and 2 * size >= len(likest.body) <= len(pieces.body):
            self._bytes -= len(self._recent.pop(slot).body)
        else:
            slot, fresh = next(self._new_slots), each_digest(pieces.digests)
        for each in fresh:
            self._slot_of.put(each, slot)
        while self._recent and self._bytes + len(pieces.body) > REMEMBERED_BYTES:
            self._bytes -= len(self._recent.pop(next(iter(self._recent))).body)
        self._recent[slot] = pieces
        self._bytes += len(pieces.body)


def digest(data: bytes | bytearray) -> bytes:
    return sha256(data).digest()[:DIGEST_BYTES]


def each_digest(digests: bytes | bytearray) -> list[bytes]:
    joined = bytes(digests)
    return [joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)]


def place_of(one: bytes, digests: bytes | bytearray) -> int | None:
    place, astride = divmod(digests.find(one), DIGEST_BYTES)
    return None if astride else place


def common_length(one: bytes, start: int, other: bytes, other_start: int) -> int:
    """For how many bytes the two agree from these places on."""
    theirs, length, step = memoryview(other)[other_start:], 0, _BLOCK
    while step and length < len(theirs):
        if one.startswith(block := theirs[length : length + step], start + length):
            length += len(block)
        else:
            step //= 2
    return length


def _end_of_piece(body: bytes, start: int) -> int:
    """Long texts stand apart from the JSON around them, in which clients move cache marks and vary their spacing."""
    limit = min(start + LONGEST, len(body))
    if not _LONG_TEXT.match(body, start):
        found = _OBJECT_ENDS_OR_TEXT_BEGINS.search(body, start + 8, limit)
        return found.end() if found else limit
    if found := _QUOTE.search(body, start + 1, limit):
        return found.start()
    # The break before the part with the highest checksum, which an edit further up seldom changes.
    window = body[start + SHORTEST : limit]
    for mark in _BREAKS:
        if parts := window.split(mark)[1:-1]:
            return start + SHORTEST + window.index(mark + max(parts, key=zlib.crc32) + mark)
    return limit
