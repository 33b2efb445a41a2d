"""A cut before its record is written: the plan, the layout and the room for the record."""

from dataclasses import dataclass, replace

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.layout import FILL, MOST_FILL, Layout, Room, lay_out
from contextkeel.compaction.material import Material
from contextkeel.compaction.strategies import Plan, Strategy, newest
from contextkeel.errors import SettingsError
from contextkeel.settings import Settings

RECORD_SHARE = 0.3  # of the room, even where a large newest step takes the view past its usual fill
HEADROOM = 0.05  # of the room stays free, unless the newest step needs it
NOTES_SHARE = 0.45  # of the record, where excerpts follow
MINIMAL_RECORD_SHARE = 0.1
SMALLEST_RECORD = 400  # tokens, for a cut by rounds


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a cut must achieve. Sizes are uncalibrated, and cover the whole request."""

    tokens: int
    size_bytes: float
    window: int | None  # what a call for notes may take, output included
    by_rounds: bool = False
    minimal: bool = False
    repair_only: bool = False  # keep every step that fits
    online: bool = True
    ratio: float = 1.0  # the provider's tokens for one of ours


@dataclass(frozen=True)
class Draft:
    material: Material
    plan: Plan
    room: Room
    layout: Layout
    record_tokens: int

    @property
    def notes_tokens(self) -> int:
        spare = self.record_tokens - self.material.frame_tokens - self.material.quotes_tokens(self.layout.quoted)
        return int(spare * (NOTES_SHARE if self.plan.excerpts else MOST_FILL))


def draw_up(material: Material, demand: Demand, strategy: Strategy, settings: Settings, squeeze: int) -> Draft:
    """`squeeze` takes tokens off the room, after a view came out larger than estimated."""
    room = _room(material.conversation, demand, squeeze)
    keep_rounds = 2 if demand.minimal else settings.keep_rounds
    if settings.max_rounds and demand.by_rounds:
        keep_rounds = keep_rounds or max(1, settings.max_rounds // 2)
    if demand.repair_only:
        plan = Plan(first_kept=0, excerpts=True)
    else:
        plan = _checked(strategy.plan(material.steps, int(FILL * room.tokens), keep_rounds))
    if most_rounds := keep_rounds if demand.by_rounds or demand.minimal else settings.max_rounds:
        plan = replace(plan, first_kept=max(plan.first_kept, newest(material.steps, 0, most_rounds)))
    layout = lay_out(material, plan, room, settings.pin, keeps_rounds=bool(keep_rounds) or demand.repair_only)
    return Draft(material, plan, room, layout, int(_record_tokens(material, demand, room, layout)))


def _checked(plan: object) -> Plan:
    if isinstance(plan, Plan) and all(isinstance(step, int) for step in (plan.first_kept, *plan.quote)):
        return plan
    raise SettingsError(f"a strategy's plan() must return a Plan of step numbers, not {type(plan).__name__}")


def _room(conversation: Conversation, demand: Demand, squeeze: int) -> Room:
    tokens, size_bytes = demand.tokens - conversation.fixed_tokens, demand.size_bytes - conversation.other_bytes
    texts = [shape for shape in conversation.shapes[conversation.head :] if not shape.media_bytes]
    tokens_per_byte = sum(shape.tokens for shape in texts) / sum(shape.size_bytes for shape in texts) if texts else 0.3
    return Room(int(min(tokens, size_bytes * tokens_per_byte * MOST_FILL)) - squeeze, size_bytes)


def _record_tokens(material: Material, demand: Demand, room: Room, layout: Layout) -> float:
    quotes = material.quotes_tokens(layout.quoted)
    tokens = max(FILL * room.tokens - layout.tail_tokens, RECORD_SHARE * room.tokens)
    if demand.minimal:
        tokens = quotes + MINIMAL_RECORD_SHARE * room.tokens
    elif demand.by_rounds:  # the point is a smaller bill, however much room there is
        tokens = min(tokens, quotes + max(SMALLEST_RECORD, layout.tail_tokens // 2))
    else:  # a long request or large pins must not crowd out every excerpt
        tokens = max(tokens, quotes + RECORD_SHARE * (room.tokens - quotes))
    keeps_several_steps = layout.start < material.start_of(material.last_possible_step)
    headroom = HEADROOM * room.tokens if keeps_several_steps else 0
    return min(tokens, room.tokens - layout.tail_tokens - material.carried_tokens - headroom)
