"""Share the room at a cut between the newest steps, what must be quoted, and the record.

Whatever a strategy proposes, the layout that comes out keeps the promises.
"""

from dataclasses import dataclass, field

from contextkeel.compaction import pieces
from contextkeel.compaction.index import GAP_TOKENS, CutIndex, ends_in_signed_tool_round
from contextkeel.compaction.markers import omitted
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.pins import rule_pins
from contextkeel.compaction.shorten.data import fair_share
from contextkeel.compaction.strategies import Plan
from contextkeel.profiles.counting import count
from contextkeel.settings import Pin

FILL = 0.5  # how full a cut leaves the room
QUOTED_FILL = 0.65  # how full whole steps may leave it
MOST_FILL = 0.9  # the same, where the user asked for `keep_rounds`
PIN_SHARE = 0.4  # for pins made by rules, and for what a client says in mid-conversation
STANDING_SHARE = 0.8  # for guidance and the task under way
SHORTENED_SHARE, MOST_SHORTENED = 0.5, 0.85  # for a newest step that is too large
RECORD_BESIDE_SHORTENED = 0.25
LEAD_IN_SHARE = 0.23
SMALLEST_RESULT = 24


@dataclass(frozen=True)
class Room:
    """What the history may take."""

    tokens: int
    size_bytes: float
    media: int | None


@dataclass
class Layout:
    start: int
    tail_tokens: int
    quoted: set[Passage]
    shortened: dict[int, dict[int, str]] = field(default_factory=dict)
    dropped_media: dict[int, int] = field(default_factory=dict)
    pins_dropped: int = 0
    gave_way: dict[str, list[Passage]] = field(default_factory=dict)  # instructions that are not whole, by kind


def lay_out(cut_index: CutIndex, plan: Plan, room: Room, pin: Pin | None, keeps_rounds: bool) -> Layout:
    standing = cut_index.standing
    _require_instructions(cut_index, room)
    pinned = rule_pins(cut_index.conversation, cut_index.passages, pin if plan.pins else None)
    held = [
        passage for passage in dict.fromkeys([*pinned[::-1], *standing.reminders]) if passage not in cut_index.required
    ]
    held_tokens = min(int(PIN_SHARE * room.tokens), cut_index.quotes_tokens(held))
    wanted_tokens = held_tokens + cut_index.quotes_tokens(standing.files)
    layout = _place_tail(cut_index, _first_kept(cut_index, plan, room, wanted_tokens, keeps_rounds), room)

    def spare(tokens: float) -> float:
        taken = cut_index.frame_tokens + cut_index.carried_tokens + cut_index.quotes_tokens(layout.quoted)
        return tokens - layout.tail_tokens - taken

    def missing(passages: list[Passage]) -> list[Passage]:
        return [passage for passage in passages if passage.index < layout.start and passage not in layout.quoted]

    _quote(cut_index, layout, [[passage] for passage in held], min(held_tokens, spare(room.tokens)))
    files = missing(standing.files)
    layout.pins_dropped = len(missing(pinned))
    layout.gave_way = {
        "guidance": missing([*standing.beside_request, *standing.guidance]),
        "task": missing(standing.task),
        "reminders": missing(standing.reminders),
        "files": _quote_files(cut_index, layout, files, spare(STANDING_SHARE * room.tokens)),
    }
    wanted = [cut_index.by_step[step] for step in plan.quote if 0 <= step < len(cut_index.spans)]
    wanted = [[passage for passage in step if passage not in standing.replaced] for step in wanted]
    _quote(cut_index, layout, wanted, spare(QUOTED_FILL * room.tokens))
    return layout


def _require_instructions(cut_index: CutIndex, room: Room) -> None:
    """Guidance and the task rank with the request, as far as they fit: a result can be read again, and they cannot."""
    standing, last = cut_index.standing, cut_index.last_possible_step
    least_tail = cut_index.tail_tokens(last)
    if cut_index.spans[last].role != "user":  # it can be shortened
        least_tail = min(least_tail, int((1 - STANDING_SHARE) * room.tokens))
    spare = room.tokens - least_tail - max(cut_index.frame_tokens, cut_index.required_tokens(last))
    share = min(spare, STANDING_SHARE * room.tokens)
    for passage in [*standing.beside_request, *standing.guidance, *standing.task]:
        if passage not in cut_index.required:
            cut_index.required[passage] = None  # its price then includes its images
            tokens = cut_index.quote_tokens(passage) if passage.step < last else 0
            if tokens <= (spare if passage in standing.beside_request else share):
                spare, share = spare - tokens, share - tokens
            else:
                del cut_index.required[passage]


def _quote_files(cut_index: CutIndex, layout: Layout, files: list[Passage], tokens: float) -> list[Passage]:
    """Each file whole, or only its name: an edit made from a part of it would be wrong. Gives those left out."""
    absent = {file: f"{pieces.named_path(file.text) or 'a file'} {omitted(len(file.text))}" for file in files}
    names_tokens = min(tokens / 4, sum(count(name) + GAP_TOKENS for name in absent.values()))
    _quote(cut_index, layout, [[file] for file in files], tokens - names_tokens)
    left_out = [file for file in files if file not in layout.quoted]
    for file in left_out:
        cut_index.abridge(file, absent[file])
    _quote(cut_index, layout, [[file] for file in left_out], names_tokens)
    return left_out


def _first_kept(cut_index: CutIndex, plan: Plan, room: Room, held_tokens: int, keeps_rounds: bool) -> int:
    def fits(step: int, share: float) -> bool:
        tokens = cut_index.tail_tokens(step) + cut_index.required_tokens(step) + held_tokens
        return tokens <= share * room.tokens and cut_index.tail_bytes(step) <= FILL * room.size_bytes

    newest = cut_index.last_possible_step
    first = min(max(plan.first_kept, cut_index.first_possible_step), cut_index.newest_step)
    while first < newest and not fits(first, MOST_FILL if keeps_rounds else QUOTED_FILL):
        first += 1
    has_record = plan.excerpts or plan.notes or plan.quote or held_tokens or cut_index.required_tokens(first)
    if not (has_record and first and cut_index.spans[first].role == "user"):
        return first
    # The record is a user message, and some chat templates refuse two of those in a row.
    lead_in = cut_index.step_tokens[first - 1] + (
        cut_index.tail_tokens(first) if plan.excerpts and not keeps_rounds else 0
    )
    if (
        cut_index.spans[first - 1].role == "assistant"
        and first > cut_index.first_possible_step
        and lead_in <= LEAD_IN_SHARE * room.tokens
        and fits(first - 1, MOST_FILL)
    ):
        return first - 1
    return first if keeps_rounds else min(first + 1, newest)


def _quote(cut_index: CutIndex, layout: Layout, groups: list[list[Passage]], tokens: float) -> int:
    """Quote each group of passages that still fits, in this order. Gives the number that did not."""
    left_out = 0
    for group in groups:
        wanted = [p for p in group if p.index < layout.start and p not in layout.quoted]
        if (cost := cut_index.quotes_tokens(wanted)) <= tokens:
            layout.quoted.update(wanted)
            tokens -= cost
        elif wanted:
            left_out += 1
    return left_out


def _place_tail(cut_index: CutIndex, first: int, room: Room) -> Layout:
    def layout_from(step: int) -> Layout:
        quoted = {passage for passage in cut_index.required if passage.step < step}
        return Layout(cut_index.start_of(step), cut_index.tail_tokens(step), quoted)

    if not ends_in_signed_tool_round(cut_index.conversation):
        layout, is_request = layout_from(first), cut_index.spans[cut_index.last_possible_step].role == "user"
        available = room.tokens - cut_index.required_tokens(first)
        _drop_media(cut_index, layout, available, room)
        if layout.tail_tokens > available and not is_request:
            _shorten_results(cut_index, layout, first, _share_of_shortened(cut_index, first, available, room))
        if layout.tail_tokens <= available or is_request:
            return layout
    # The newest steps go into the record as text: whole where they fit, else as excerpts.
    layout = layout_from(len(cut_index.spans))
    newest = [passage for step in cut_index.by_step[cut_index.last_possible_step :] for passage in step]
    spare = room.tokens - cut_index.frame_tokens - cut_index.carried_tokens - cut_index.quotes_tokens(layout.quoted)
    if _quote(cut_index, layout, [newest], spare):
        texts = _shortened(cut_index, newest, int(SHORTENED_SHARE * spare))
        for passage in newest:
            if passage not in cut_index.required:
                cut_index.abridge(passage, texts.get(passage, passage.text))
        _quote(cut_index, layout, [[passage] for passage in reversed(newest)], spare * MOST_FILL)
    elif ends_in_signed_tool_round(cut_index.conversation):  # the steps that would have stayed as messages
        earlier = cut_index.by_step[first : cut_index.last_possible_step][::-1]
        steps = [[passage for passage in step if passage not in cut_index.standing.replaced] for step in earlier]
        _quote(cut_index, layout, steps, FILL * room.tokens - cut_index.quotes_tokens(layout.quoted))
    return layout


def _share_of_shortened(cut_index: CutIndex, first: int, available: int, room: Room) -> int:
    """All that the record does not need, since no view is going to show more of these results."""
    earlier = cut_index.tail_tokens(0) - cut_index.tail_tokens(first) - (room.tokens - available)
    for_record = min(max(0, earlier) + cut_index.frame_tokens, RECORD_BESIDE_SHORTENED * room.tokens)
    return int(min(available, max(SHORTENED_SHARE * room.tokens, MOST_SHORTENED * available - for_record)))


def _drop_media(cut_index: CutIndex, layout: Layout, tokens: int, room: Room) -> None:
    """Leave out the oldest images and files of the newest step, where they are what makes it too large."""
    conversation = cut_index.conversation
    tail = range(layout.start, len(conversation.stats))
    excess_bytes = sum(conversation.stats[index].size_bytes for index in tail) - room.size_bytes * MOST_FILL
    excess_count = sum(conversation.stats[index].media for index in tail) - room.media if room.media else 0
    media_tokens = sum(media.tokens for index in tail for media in conversation.entry(index).media)
    excess_tokens = media_tokens - tokens // 2 if layout.tail_tokens > tokens else 0
    for index in tail:
        if index in conversation.pinned:
            continue
        media = conversation.entry(index).media
        for item in media:
            # What the user's request carries gives way only to a limit that the provider has stated.
            if excess_bytes > 0 or excess_count > 0 or (excess_tokens > 0 and conversation.stats[index].role != "user"):
                excess_count -= 1
                layout.dropped_media[index] = layout.dropped_media.get(index, 0) + 1
                excess_bytes -= conversation.stats[index].media_bytes / len(media)
                excess_tokens -= item.tokens
                layout.tail_tokens -= item.tokens - 6


def _shorten_results(cut_index: CutIndex, layout: Layout, first: int, tokens: int) -> None:
    results = [p for step in cut_index.by_step[first:] for p in step if p.position >= 0 and p not in cut_index.pins]
    before = sum(map(cut_index.text_tokens, results))
    rest = layout.tail_tokens - before
    for passage, text in _shortened(cut_index, results, max(tokens - rest, tokens // 4)).items():
        layout.shortened.setdefault(passage.index, {})[passage.position] = text
        cut_index.abridge(passage, text)
    layout.tail_tokens = rest + sum(map(cut_index.text_tokens, results))


def _shortened(cut_index: CutIndex, passages: list[Passage], tokens: int) -> dict[Passage, str]:
    """New text for the largest results, so that all share `tokens`."""
    sizes = {p: cut_index.text_tokens(p) for p in passages if p.speaker == "tool" and p not in cut_index.pins}
    if len(sizes) > 1 and sizes[newest := list(sizes)[-1]] <= tokens // 2:
        tokens -= sizes.pop(newest)
    cap = max(SMALLEST_RESULT, fair_share(list(sizes.values()), tokens))
    return {
        p: cut_index.shorten(p.text, cap, p.handle * cut_index.offers_recall) for p, size in sizes.items() if size > cap
    }
