"""The request bodies in one trace file. Each piece is stored once, and each list of pieces as an edit of another."""

import zlib
from functools import lru_cache

from msgspec.structs import replace

from contextkeel.memo import Memo
from contextkeel.traces.pieces import Pieces, common_length, each_digest, place_of
from contextkeel.traces.stored import DIGEST_BYTES, Body, Copied, New

_SHORT_RECIPE = 32
_QUICK = 3  # zlib's level

Recipe = list[Copied | New | bytes]
_lists: Memo[bytes, bytes] = Memo(16 << 20)  # of digests, by their own digest, and so the same in every file


class BodyIndex:
    """All that a writer needs to know. It holds no text."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._bodies: list[Body] = []
        self._brought_by: dict[bytes, int] = {}  # for each piece, a body's number

    def __contains__(self, id: bytes) -> bool:
        return id in self._numbers

    def add(self, body: Body) -> bool:
        """False for one that is known, or that rests on a damaged frame."""
        new = {step.digest: len(self._bodies) for step in body.recipe if isinstance(step, New)}
        is_whole = all(step in self._brought_by or step in new for step in body.recipe if isinstance(step, bytes))
        if body.id in self or not is_whole or (body.base and body.base not in self):
            return False
        self._numbers[body.id] = len(self._bodies)
        self._bodies.append(replace(body, deflated=b""))
        self._brought_by.update(new)
        return True

    def encoded(self, pieces: Pieces) -> Body:
        """The frame that would add these pieces to the file."""
        body = self._against(pieces.like if pieces.like in self else b"", pieces)
        known = [self._brought_by[step] for step in body.recipe if isinstance(step, bytes) and step in self._brought_by]
        if len(known) > _SHORT_RECIPE:  # another process wrote the request before it
            body = min(body, self._against(self._bodies[max(known)].id, pieces), key=lambda each: len(each.recipe))
        return body

    def digests(self, id: bytes) -> bytes:
        chain, digests = list[Body](), None
        while id and (digests := _lists.get(id)) is None:
            chain.append(self._bodies[self._numbers[id]])
            id = chain[-1].base
        digests = digests or b""
        for body in reversed(chain):
            digests = b"".join(_digests_of(step, digests) for step in body.recipe)
        return _lists.put(chain[0].id, digests, len(digests)) if chain else digests

    def _against(self, base: bytes, pieces: Pieces) -> Body:
        ours, theirs, recipe, new, place = bytes(pieces.digests), self.digests(base), Recipe(), dict[bytes, bytes](), 0
        while digest := ours[place * DIGEST_BYTES : (place + 1) * DIGEST_BYTES]:
            count = 1
            if digest not in self._brought_by and digest not in new:
                new[digest] = pieces[place]
                recipe.append(New(digest, len(new[digest])))
            elif (first := place_of(digest, theirs)) is None:
                recipe.append(digest)
            else:
                count = common_length(ours, place * DIGEST_BYTES, theirs, first * DIGEST_BYTES) // DIGEST_BYTES
                recipe.append(Copied(first, count))
            place += count
        return Body(pieces.id, base, recipe, zlib.compress(b"".join(new.values()), _QUICK) if new else b"")


class Bodies(BodyIndex):
    """For a reader."""

    def __init__(self) -> None:
        super().__init__()
        self._deflated: list[bytes] = []

    def add(self, body: Body) -> bool:
        if is_added := super().add(body):
            self._deflated.append(body.deflated)
        return is_added

    def rebuilt(self, id: bytes) -> bytes:
        pieces = _inflated_pieces(self)
        digests = each_digest(self.digests(id))
        for digest in set(digests).difference(pieces):
            if digest not in pieces:
                pieces.update(self._brought(self._brought_by[digest]))
        return b"".join(map(pieces.__getitem__, digests))

    def _brought(self, number: int) -> dict[bytes, bytes]:
        data, start, pieces = zlib.decompress(self._deflated[number]), 0, {}
        for step in self._bodies[number].recipe:
            if isinstance(step, New):
                pieces[step.digest] = data[start : (start := start + step.size)]
        return pieces


@lru_cache(maxsize=2)
def _inflated_pieces(bodies: Bodies) -> dict[bytes, bytes]:
    """Kept only for the files that were read last."""
    return {}


def _digests_of(step: Copied | New | bytes, base: bytes) -> bytes:
    if isinstance(step, Copied):
        return base[step.first * DIGEST_BYTES : (step.first + step.count) * DIGEST_BYTES]
    return step.digest if isinstance(step, New) else step
