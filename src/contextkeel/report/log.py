"""One logged conversation, whatever file it came from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from contextkeel.compaction.conversation import Conversation, Reader
from contextkeel.errors import KeelError
from contextkeel.events import Target
from contextkeel.formats import Format
from contextkeel.formats.entry import Entry
from contextkeel.formats.unlabelled import KNOWN_ROLES, stated_role
from contextkeel.jsonio import Json
from contextkeel.report.files import BadLog

FileLayout = Literal["document", "array", "lines", "message lines"]


class LoggedUsage(NamedTuple):
    """What the provider counted. `None` stands for a figure that the log does not give."""

    input: int  # with those read from the cache and written to it
    output: int | None = None
    cached: int | None = None
    written: int | None = None
    written_for_an_hour: int = 0  # a part of `written`


class LoggedTurn(NamedTuple):
    """A request that the log tells of."""

    sent: int  # how many messages it held
    usage: LoggedUsage | None = None
    at: float | None = None  # in seconds since 1970
    model: str = ""


@dataclass(frozen=True, kw_only=True)
class Log:
    name: str  # the file, and the place in it
    request: Json
    format: Format
    layout: FileLayout = "lines"
    is_bare: bool = False  # it came as messages alone
    batch_row: Json | None = None  # that held the request
    earlier_requests: int = 0  # logged requests that this one extends
    logged: tuple[LoggedTurn, ...] = ()
    has_only_logged_turns: bool = False  # its other replies were not asked for here, or are counted elsewhere
    reply: tuple[Json, ...] | None = None  # where this is one call of many, as a tracing tool logs them

    @property
    def model(self) -> str:
        return self.format.model(self.request)

    @property
    def messages(self) -> list[Json]:
        return self.format.history(self.request)

    @property
    def unknown_roles(self) -> dict[str, int]:
        """Each with the first message that has it."""
        first: dict[str, int] = {}
        for index, message in enumerate(self.messages):
            if isinstance(role := stated_role(message), str) and role not in KNOWN_ROLES:
                first.setdefault(role[:60], index)
        return first

    def read(self, reader: Reader) -> Conversation:
        with self.named_in_errors():
            return reader.read(self.request, self.format, Target(model=self.model))

    def named_in_errors(self) -> AbstractContextManager[None]:
        return named(self.name)


class Caveats:
    """What a reader left out or had to assume, so that no count passes for whole when it is not."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[int, str]] = {}

    def add(self, what: str, place: str, count: int = 1) -> None:
        so_far, first = self._found.get(what, (0, place))
        self._found[what] = so_far + count, first

    def lines(self) -> list[str]:
        return [
            f"{what}: {count:,} ({'the first in ' * (count > 1)}{place})."
            for what, (count, place) in self._found.items()
        ]


def is_empty(entry: Entry) -> bool:
    held = entry.text, entry.calls, entry.results, entry.hosted, entry.media, entry.unquoted, entry.sealed_tokens
    return not any(held) and not entry.bound


@contextmanager
def named(name: str) -> Iterator[None]:
    try:
        yield
    except BadLog:
        raise
    except KeelError as error:
        raise BadLog(f"{name}: {error}") from error
