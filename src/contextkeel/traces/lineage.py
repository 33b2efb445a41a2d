"""Which turns are one conversation. Requests carry no id, so a turn belongs where its history goes on from."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from contextkeel.traces.stored import Lineage

_LOOKED_AT = 200  # of the conversations that open with the same message


@dataclass(eq=False)
class _Thread:
    places: list[int]
    last: Lineage
    was_answered: bool


def in_conversations(turns: Iterable[tuple[Hashable, Lineage | None, bool]]) -> list[list[int]]:
    """The places of each one's turns. A turn comes with whose it is, and with whether it was answered."""
    groups: list[list[int]] = []
    by_opening: dict[Hashable, dict[_Thread, None]] = defaultdict(dict)  # the one that went on last is at the end
    for place, (owner, lineage, was_answered) in enumerate(turns):
        if not (lineage and lineage.doublings):
            groups.append([place])
            continue
        alike = by_opening[owner, lineage.doublings[0]]
        if thread := _continued(
            lineage, [thread for thread, _ in zip(reversed(alike), range(_LOOKED_AT), strict=False)]
        ):
            del alike[thread]
        else:
            groups.append([])
        places = thread.places if thread else groups[-1]
        places.append(place)
        alike[_Thread(places, lineage, was_answered)] = None
    return groups


def _continued(new: Lineage, threads: list[_Thread]) -> _Thread | None:
    """A client may change its prompt or model midway, so those only choose among equals."""
    threads.sort(key=lambda thread: thread.last.setting != new.setting)
    for thread in threads:
        is_repeat = new.whole == thread.last.whole and not thread.was_answered
        if is_repeat or new.before_reply == thread.last.whole:
            return thread
    return next((thread for thread in threads if new.before_reply and _mostly_extends(new, thread.last)), None)


def _mostly_extends(new: Lineage, old: Lineage) -> bool:
    """Some turns may have gone unseen, and some clients rewrite their newest messages."""
    shared = max(1, len(old.doublings) - 1)
    return new.messages >= old.messages and new.doublings[:shared] == old.doublings[:shared]
