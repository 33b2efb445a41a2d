"""A cut before its record is written: the plan, the layout and the room for the record."""

import math
from dataclasses import dataclass, replace

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.layout import FILL, MOST_FILL, Layout, Room, lay_out
from contextkeel.compaction.strategies import Plan, Strategy, newest
from contextkeel.compaction.view import TOOL_TOKENS
from contextkeel.errors import SettingsError
from contextkeel.settings import Settings

RECORD_SHARE = 0.27  # of the room, even where a large newest step takes the view past its usual fill
LARGE_ROOM, LARGE_ROOM_THRIFT = 40_000, 0.04  # a large room is left a little emptier: each cut rewrites so much
HEADROOM = 0.05  # of the room stays free, unless the newest step needs it
NOTES_SHARE = 0.45  # of the record, where excerpts follow
MINIMAL_RECORD_SHARE = 0.1
UNSTEADY_SHARE = 0.75
SMALLEST_RECORD = 400  # tokens, for a cut by rounds


@dataclass(frozen=True, kw_only=True)
class CutTarget:
    """What a cut must achieve. Sizes are uncalibrated, and cover the whole request."""

    tokens: int
    size_bytes: float
    cause: str = ""  # for the event
    window: int | None  # what a call for notes may take, output included
    by_rounds: bool = False
    minimal: bool = False
    repair_only: bool = False  # keep every step that fits
    media: int | None = None  # the most images and files
    messages: int | None = None
    unsteady: int | None = None  # the last cut did not last, and the client rewrites so many of its last messages
    is_plain: bool = False  # after a fault in our own code: whole steps, and nothing that needs a parser
    ratio: float = 1.0  # the provider's tokens for one of ours
    keeps_from: int | None = None  # a message from which on all should stay, as far as it fits
    is_for_notes: bool = False  # it only replaces a cut whose notes came late
    is_to_save_money: bool = False  # the whole history would fit the window
    arrived_over: bool = False  # nothing could have been prepared for this history
    wait_s: float = 0  # the longest that its request can wait


@dataclass(frozen=True)
class Draft:
    cut_index: CutIndex
    plan: Plan
    room: Room
    layout: Layout
    record_tokens: int

    @property
    def notes_tokens(self) -> int:
        spare = self.record_tokens - self.cut_index.frame_tokens - self.cut_index.quotes_tokens(self.layout.quoted)
        return int(spare * (NOTES_SHARE if self.plan.excerpts else MOST_FILL))

    def has_cut_since(self, first: int, stop: int | None = None) -> bool:
        """Whether it cuts anything but the request, from message `first` on."""
        among, request = range(first, self.layout.start if stop is None else stop), self.cut_index.request
        return any(passage.index in among and passage not in request for passage in self.cut_index.passages)


def draw_up(cut_index: CutIndex, cut_target: CutTarget, strategy: Strategy, settings: Settings, squeeze: int) -> Draft:
    """`squeeze` takes tokens off the room, after a view came out larger than estimated."""
    room = _room(cut_index.conversation, cut_target, squeeze)
    keep_rounds = 2 if cut_target.minimal else settings.keep_rounds
    if settings.max_rounds and cut_target.by_rounds:
        keep_rounds = keep_rounds or max(1, settings.max_rounds // 2)
    if cut_target.repair_only:
        plan = Plan(first_kept=0, excerpts=True)
    else:
        plan = _checked(strategy.plan(cut_index.steps, int(FILL * room.tokens), keep_rounds))
    if (kept := cut_target.keeps_from) is not None:
        plan = replace(plan, first_kept=min(plan.first_kept, sum(span.stop <= kept for span in cut_index.spans)))
    if most_rounds := keep_rounds if cut_target.by_rounds or cut_target.minimal else settings.max_rounds:
        plan = replace(plan, first_kept=max(plan.first_kept, newest(cut_index.steps, 0, most_rounds)))
    keeps_rounds = bool(keep_rounds) or cut_target.repair_only
    if cut_target.is_plain:
        plan = replace(
            plan, first_kept=0 if plan.excerpts or plan.notes else plan.first_kept, excerpts=False, notes=False
        )
    elif cut_target.unsteady is not None:
        steady = sum(
            span.stop <= len(cut_index.conversation.messages) - cut_target.unsteady for span in cut_index.spans
        )
        plan = replace(plan, notes=False, excerpts=plan.excerpts or plan.notes)
        if steady < plan.first_kept and cut_index.tail_tokens(steady) <= UNSTEADY_SHARE * room.tokens:
            plan, keeps_rounds = replace(plan, first_kept=steady), True
    plan = replace(plan, first_kept=max(plan.first_kept, _first_within_counts(cut_index, cut_target)))
    layout = lay_out(cut_index, plan, room, settings.pin, keeps_rounds)
    return Draft(cut_index, plan, room, layout, int(_record_tokens(cut_index, cut_target, room, layout)))


def _first_within_counts(cut_index: CutIndex, cut_target: CutTarget) -> int:
    """Half of a limit on messages or media stays free, so that the next cut is far off."""
    stats, media = cut_index.conversation.stats, 0
    for step in reversed(range(len(cut_index.spans)) if cut_target.media or cut_target.messages else ()):
        span = cut_index.spans[step]
        media += sum(stat.media for stat in stats[span.start : span.stop])
        if 2 * media > (cut_target.media or 2 * media) or 2 * (len(stats) - span.start) > (
            cut_target.messages or math.inf
        ):
            return step + 1
    return 0


def _checked(plan: object) -> Plan:
    if isinstance(plan, Plan) and all(isinstance(step, int) for step in (plan.first_kept, *plan.quote)):
        return plan
    raise SettingsError(f"a strategy's plan() must return a Plan of step numbers, not {type(plan).__name__}")


def _room(conversation: Conversation, cut_target: CutTarget, squeeze: int) -> Room:
    tokens, size_bytes = (
        cut_target.tokens - conversation.fixed_tokens - TOOL_TOKENS * bool(conversation.recall_tool),
        cut_target.size_bytes - conversation.other_bytes,
    )
    texts = [stat for stat in conversation.stats[conversation.head :] if not stat.media_bytes]
    tokens_per_byte = sum(stat.tokens for stat in texts) / sum(stat.size_bytes for stat in texts) if texts else 0.3
    return Room(int(min(tokens, size_bytes * tokens_per_byte * MOST_FILL)) - squeeze, size_bytes, cut_target.media)


def _record_tokens(cut_index: CutIndex, cut_target: CutTarget, room: Room, layout: Layout) -> float:
    quotes = cut_index.quotes_tokens(layout.quoted)
    fill = FILL - LARGE_ROOM_THRIFT * min(1, room.tokens / LARGE_ROOM)
    tokens = max(fill * room.tokens - layout.tail_tokens, RECORD_SHARE * room.tokens)
    if cut_target.minimal:
        tokens = quotes + MINIMAL_RECORD_SHARE * room.tokens
    elif cut_target.by_rounds:  # the point is a smaller bill, however much room there is
        tokens = min(tokens, quotes + max(SMALLEST_RECORD, layout.tail_tokens // 2))
    else:  # a long request or large pins must not crowd out every excerpt
        tokens = max(tokens, quotes + RECORD_SHARE * (room.tokens - quotes))
    keeps_several_steps = layout.start < cut_index.start_of(cut_index.last_possible_step)
    headroom = HEADROOM * room.tokens if keeps_several_steps else 0
    return min(tokens, room.tokens - layout.tail_tokens - cut_index.carried_tokens - headroom)
