"""Apply a cut to a history."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat

from contextkeel.compaction.additions import with_additions
from contextkeel.compaction.conversation import Conversation, MessageStats, tokens_of, weightless
from contextkeel.compaction.cut import Cut, Recalled
from contextkeel.compaction.offer import fingerprint, schema_for
from contextkeel.compaction.repair import answered_late, repair
from contextkeel.compaction.spans import Span, find_spans
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.jsonio import Json
from contextkeel.profiles.counting import REPLY_TOKENS

TOOL_TOKENS = 110  # the recall tool's definition
_SOURCES = {"system": "system", "user": "user", "assistant": "assistant", "tool": "tool_results"}


@dataclass
class View:
    """The messages to send after the system prompt."""

    conversation: Conversation
    cut: Cut | None
    messages: list[Json] = field(default_factory=list)
    stats: list[MessageStats] = field(default_factory=list)
    repaired: list[Span] = field(default_factory=list)
    record_tokens: int = 0

    @cached_property
    def tokens(self) -> int:
        return self.conversation.fixed_tokens + TOOL_TOKENS * bool(self.recall_tool) + sum(map(tokens_of, self.stats))

    @property
    def recall_tool(self) -> str | None:
        return self.conversation.recall_tool if self.cut else None

    @property
    def size_bytes(self) -> int:
        return self.conversation.other_bytes + sum(stat.size_bytes for stat in self.stats)

    @property
    def rounds(self) -> int:
        return sum(stat.from_user for stat in self.stats) - bool(self.record_tokens)

    @property
    def history(self) -> list[Json]:
        return self.conversation.messages[: self.conversation.head] + self.messages

    @property
    def request(self) -> Json:
        conversation = self.conversation
        if not (self.cut or self.repaired or conversation.changed):
            return conversation.request
        return self.with_history(self.history)

    def with_history(self, history: list[Json]) -> Json:
        conversation, format = self.conversation, self.conversation.format
        request = format.with_view(conversation.request, history)
        return format.with_one_more_tool(request, schema_for(format, self.recall_tool)) if self.recall_tool else request

    def add(self, messages: list[Json]) -> None:
        self.messages += messages
        self.stats += map(self.conversation.stats_of, messages)

    def keep(self, start: int, stop: int) -> None:
        self.messages += self.conversation.messages[start:stop]
        self.stats += self.conversation.stats[start:stop]


def tokens_by_source(conversation: Conversation, stats: list[MessageStats], record_tokens: int = 0) -> dict[str, int]:
    sizes = Counter(system=conversation.system_tokens, tools=conversation.schema_tokens, framing=REPLY_TOKENS)
    sizes.update(record=record_tokens, user=-record_tokens)
    for stat in stats:
        sizes[_SOURCES[stat.role]] += stat.tokens
    return dict(+sizes)


def build_view(conversation: Conversation, cut: Cut | None, stop: int | None = None, *, strict: bool = False) -> View:
    """The view of the first `stop` messages. Without a cut, only what a provider would refuse is changed."""
    view = View(conversation, cut)
    start = cut.start if cut else conversation.head
    spans = find_spans(conversation.stats[:stop], start, conversation.format)
    edited = with_additions(conversation, cut, _edits(conversation, cut)) if cut else {}
    broken = {span.start for span in spans if span.is_broken}
    if broken and not (cut or strict):
        broken -= _tolerated(conversation, spans)
    if cut:
        _add_record(view, cut)
    recalled = cut.recalled if cut else {}
    for span in spans if broken or edited or recalled else ():
        if (
            span.start in recalled
            and not span.is_broken
            and (whole := _as_the_model_gave_it(conversation, span, recalled[span.start]))
        ):
            view.keep(start, span.start)
            view.add(whole)
            start = span.stop
        elif span.start in broken or not edited.keys().isdisjoint(range(span.start, span.stop)):
            view.keep(start, span.start)
            start = span.stop
            if span.start in broken:
                view.repaired.append(span)
                view.add(repair(conversation, span, edited))
            else:
                view.add([m for i in range(span.start, span.stop) if (m := edited.get(i, conversation.messages[i]))])
    view.keep(start, len(conversation.messages) if stop is None else stop)
    if cut and conversation.ignored:  # a record that stands before the provider's compaction is not read either
        unread = max((index for index, stat in enumerate(view.stats) if stat.restarts), default=0)
        view.stats[:unread] = map(weightless, view.stats[:unread])
        view.record_tokens *= conversation.ignored < cut.start
    return view


def _as_the_model_gave_it(conversation: Conversation, span: Span, recalled: Recalled) -> list[Json]:
    """The step with its recalls, on which the cache and the signatures of later reasoning rest."""
    format, indexes = conversation.format, range(span.start, span.stop)
    reply = [conversation.entry(index) for index in indexes if conversation.stats[index].role == "assistant"]
    if (
        fingerprint("".join(entry.text for entry in reply), [call for entry in reply for call in entry.calls])
        != recalled.as_delivered
    ):
        return []
    given = [call for message in recalled.messages for call in format.read(message).calls]
    ids, names = {call.id for call in given}, {call.name for call in given if format.ids_are_optional}
    if not all(call.id in ids or call.name in names for entry in reply for call in entry.calls):
        return []
    answers = [conversation.messages[index] for index in indexes if conversation.stats[index].role != "assistant"]
    if recalled.results and answers:
        pieces = [format.split_results(message) for message in answers]
        theirs, ours = [result for results, _ in pieces for result in results], iter(recalled.results)
        in_order = _in_order_of_calls(format.read(recalled.messages[-1]).calls, reply, ours, iter(theirs))
        answers = [*format.join_results(in_order), *(message for _, rest in pieces for message in rest)]
    return [*recalled.messages, *answers]


def _in_order_of_calls(
    calls: list[ToolCall], reply: list[Entry], ours: Iterator[Json], theirs: Iterator[Json]
) -> list[Json]:
    """Where ids are optional, only its place says which call a result answers."""
    delivered = {call.name for entry in reply for call in entry.calls}
    placed = [next(theirs if call.name in delivered else ours, None) for call in calls]
    return [*filter(None, placed), *ours, *theirs]


def _tolerated(conversation: Conversation, spans: list[Span]) -> set[int]:
    format, last = conversation.format, spans[-1]
    unseen = format.history_is_on_server(conversation.request) or format.leaves_calls_open(conversation.request)
    if unseen or (format.results_may_come_late and answered_late(conversation, spans)):
        return {span.start for span in spans}
    return {last.start} if format.may_end_on_call and not last.answers and not last.strays else set()


def _edits(conversation: Conversation, cut: Cut) -> dict[int, Json | None]:
    format, originals = conversation.format, conversation.messages
    edited: dict[int, Json | None] = {}
    for index, message in enumerate(format.detach(originals[cut.start : cut.made_at]), cut.start):
        if message and index in cut.shortened:
            message = format.with_results(message, cut.shortened[index])
        if message and index in cut.dropped_media:
            message = format.without_media(message, chain(repeat(True, cut.dropped_media[index]), repeat(False)))
        if message is not originals[index]:
            edited[index] = message
    return edited


def _add_record(view: View, cut: Cut) -> None:
    conversation = view.conversation
    format, messages, stats = conversation.format, conversation.messages, conversation.stats
    view.add(carried_messages(conversation, cut.start))
    if cut.record:
        # The first mark has the longest lifetime, and moving it here adds none.
        mark = next(
            (
                format.cache_mark(messages[i])
                for i in conversation.special
                if conversation.head <= i < cut.start and stats[i].cache_marked
            ),
            None,
        )
        attachments = [part for index in cut.attachments for part in format.attachments(messages[index])]
        message = format.user_message(cut.record, attachments, mark)
        view.add([format.record_message(conversation.request, message, messages[conversation.head : cut.start])])
        if attachments:  # they cost what they did in their own messages
            saved = max(
                0, view.stats[-1].guessed_tokens - sum(stats[index].guessed_tokens for index in cut.attachments)
            )
            record = view.stats[-1]
            view.stats[-1] = record._replace(tokens=record.tokens - saved, guessed_tokens=record.guessed_tokens - saved)
        view.record_tokens = view.stats[-1].tokens


def carried_messages(conversation: Conversation, stop: int) -> list[Json]:
    """Stand-ins for the state that the protocol keeps in the messages before `stop`."""
    stats, among = conversation.stats, set[int]()
    for index in conversation.special:
        if stats[index].carried and conversation.head <= index < stop:
            earlier = reversed(range(index)) if stats[index].result_ids else ()
            caller = next((i for i in earlier if set(stats[i].call_ids) & set(stats[index].result_ids)), index)
            among |= {caller, index}
    messages = [conversation.messages[index] for index in sorted(among)]
    return conversation.format.still_needed(messages, opens_history=conversation.head in among) if among else []
