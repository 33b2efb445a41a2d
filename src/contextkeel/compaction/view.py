"""Apply a cut to a history."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, repeat

from contextkeel.compaction.conversation import Conversation, Shape
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.repair import answered_late, repair
from contextkeel.compaction.spans import Span, find_spans
from contextkeel.dialects import parts
from contextkeel.jsonio import Json
from contextkeel.tokens.counting import REPLY_TOKENS

_SOURCES = {"system": "system", "user": "user", "assistant": "assistant", "tool": "tool_results"}


@dataclass
class View:
    """The messages to send after the system prompt."""

    conversation: Conversation
    cut: Cut | None
    messages: list[Json] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    repaired: list[Span] = field(default_factory=list)
    record_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.conversation.fixed_tokens + sum(shape.tokens for shape in self.shapes)

    @property
    def size_bytes(self) -> int:
        return self.conversation.other_bytes + sum(shape.size_bytes for shape in self.shapes)

    @property
    def rounds(self) -> int:
        return sum(shape.from_user for shape in self.shapes) - bool(self.record_tokens)

    @property
    def history(self) -> list[Json]:
        return self.conversation.messages[: self.conversation.head] + self.messages

    @property
    def request(self) -> Json:
        conversation = self.conversation
        if not (self.cut or self.repaired or conversation.changed):
            return conversation.request
        return conversation.dialect.with_history(conversation.request, self.history)

    def add(self, messages: list[Json]) -> None:
        self.messages += messages
        self.shapes += map(self.conversation.shape_of, messages)

    def keep(self, start: int, stop: int) -> None:
        self.messages += self.conversation.messages[start:stop]
        self.shapes += self.conversation.shapes[start:stop]


def tokens_by_source(conversation: Conversation, shapes: list[Shape], record_tokens: int = 0) -> dict[str, int]:
    sizes = Counter(system=conversation.system_tokens, tools=conversation.schema_tokens, framing=REPLY_TOKENS)
    sizes.update(record=record_tokens, user=-record_tokens)
    for shape in shapes:
        sizes[_SOURCES[shape.role]] += shape.tokens
    return dict(+sizes)


def build_view(conversation: Conversation, cut: Cut | None, stop: int | None = None, *, strict: bool = False) -> View:
    """The view of the first `stop` messages. Without a cut, only what a provider would refuse is changed."""
    view = View(conversation, cut)
    start = cut.start if cut else conversation.head
    spans = find_spans(conversation.shapes[:stop], start, conversation.dialect)
    edited = _edits(conversation, cut) if cut else {}
    broken = {span.start for span in spans if span.is_broken}
    if broken and not (cut or strict):
        broken -= _tolerated(conversation, spans)
    if cut:
        _add_record(view, cut)
    for span in spans if broken or edited else ():
        if span.start in broken or not edited.keys().isdisjoint(range(span.start, span.stop)):
            view.keep(start, span.start)
            start = span.stop
            if span.start in broken:
                view.repaired.append(span)
                view.add(repair(conversation, span, edited))
            else:
                view.add([m for i in range(span.start, span.stop) if (m := edited.get(i, conversation.messages[i]))])
    view.keep(start, len(conversation.messages) if stop is None else stop)
    if cut and conversation.ignored:  # a record that stands before the provider's compaction is not read either
        unread = max((index for index, shape in enumerate(view.shapes) if shape.restarts), default=0)
        view.shapes[:unread] = [shape._replace(tokens=0, guessed_tokens=0) for shape in view.shapes[:unread]]
        view.record_tokens *= conversation.ignored < cut.start
    return view


def _tolerated(conversation: Conversation, spans: list[Span]) -> set[int]:
    dialect, last = conversation.dialect, spans[-1]
    unseen = dialect.history_is_on_server(conversation.request) or dialect.leaves_calls_open(conversation.request)
    if unseen or (dialect.results_may_come_late and answered_late(conversation, spans)):
        return {span.start for span in spans}
    return {last.start} if dialect.may_end_on_call and not last.answers and not last.strays else set()


def _edits(conversation: Conversation, cut: Cut) -> dict[int, Json | None]:
    dialect, originals = conversation.dialect, conversation.messages
    edited: dict[int, Json | None] = {}
    for index, message in enumerate(dialect.detach(originals[cut.start : cut.made_at]), cut.start):
        if message and index in cut.shortened:
            message = dialect.with_results(message, cut.shortened[index])
        if message and index in cut.dropped_media:
            message = dialect.without_media(message, chain(repeat(True, cut.dropped_media[index]), repeat(False)))
        if message is not originals[index]:
            edited[index] = message
    return edited


def _add_record(view: View, cut: Cut) -> None:
    conversation = view.conversation
    dialect, messages, shapes = conversation.dialect, conversation.messages, conversation.shapes
    view.add(carried_messages(conversation, cut.start))
    if cut.record:
        # The first mark has the longest lifetime, and moving it here adds none.
        mark = next(
            (parts.cache_mark(messages[i]) for i in range(conversation.head, cut.start) if shapes[i].cache_marked), None
        )
        attachments = [part for index in cut.attachments for part in dialect.attachments(messages[index])]
        view.add([dialect.user_message(cut.record, attachments, mark)])
        view.record_tokens = view.shapes[-1].tokens


def carried_messages(conversation: Conversation, stop: int) -> list[Json]:
    """Stand-ins for the state that the protocol keeps in the messages before `stop`."""
    shapes, among = conversation.shapes, set[int]()
    for index in range(conversation.head, stop):
        if shapes[index].carried:
            earlier = reversed(range(index)) if shapes[index].result_ids else ()
            caller = next((i for i in earlier if set(shapes[i].call_ids) & set(shapes[index].result_ids)), index)
            among |= {caller, index}
    messages = [conversation.messages[index] for index in sorted(among)]
    return conversation.dialect.still_needed(messages, opens_history=conversation.head in among) if among else []
