"""A cut as it is stored."""

import msgspec

from contextkeel.jsonio import Json, dumps, loads

CUT_FORMAT = 2


class Recalled(msgspec.Struct, kw_only=True, frozen=True):
    """A reply as the model gave it, with the calls of the recall tool that its client never saw."""

    as_delivered: str  # tells the client's copy from a reply that it got elsewhere, or has changed
    messages: list[Json]
    results: list[Json] = []  # for calls that stood beside the client's own


class Cut(msgspec.Struct, kw_only=True, frozen=True):
    """Turns a history into a view. It applies to every history that begins with the same `covers` messages."""

    format: int = CUT_FORMAT
    covers: int
    made_at: int  # the history's length at the time
    start: int  # the first message that is sent as it is
    record: str = ""
    attachments: tuple[int, ...] = ()  # messages whose images and files go with the record
    holds_request: bool = True  # the last user message before `start` is in the record, word for word
    shortened: dict[int, dict[int, str]] = {}  # new text, by message and result
    dropped_media: dict[int, int] = {}  # how many of a message's images and files are left out
    recalled: dict[int, Recalled] = {}  # by where the reply begins
    notes: str = ""
    notes_cover: int = 0
    notes_saw: frozenset[int] = frozenset()  # the marks of the prompt that their writer read
    awaits_notes: bool = False  # it has none, and some were being written
    saved: int = 0  # what cuts and notes had saved when it was made, in tokens of input
    unsteady: int = 0  # how many of its last messages the client is known to rewrite
    spare: int = 0  # the tokens that it left free, by which the additions to its views are sized
    adds_matches: bool = False

    def covering(self, at_least: int) -> "Cut":
        return msgspec.structs.replace(self, covers=max(self.covers, at_least))

    def encode(self) -> bytes:
        return dumps(msgspec.to_builtins(self, str_keys=True, order="deterministic"))


def decode_cut(data: bytes) -> Cut | None:
    """`None` for a damaged cut or one of another format: either costs one new cut."""
    try:
        cut = msgspec.convert(loads(data), Cut, str_keys=True)
    except ValueError:
        return None
    return cut if cut.format == CUT_FORMAT else None
