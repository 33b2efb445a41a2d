"""A history, prepared for cutting: its steps, its passages and what they cost."""

from collections.abc import Iterable
from functools import cache, cached_property
from itertools import accumulate, groupby

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.pins import explicit_pins
from contextkeel.compaction.record.frame import Frame
from contextkeel.compaction.shorten import keep_start, shorten
from contextkeel.compaction.spans import find_spans
from contextkeel.compaction.standing import find_standing
from contextkeel.compaction.strategies import Step
from contextkeel.compaction.view import carried_messages
from contextkeel.profiles.counting import MESSAGE_TOKENS, count

REPAIR_TOKENS = 70  # what the repair of one call or result adds
GAP_TOKENS = 4


class CutIndex:
    def __init__(self, conversation: Conversation, is_plain: bool) -> None:
        self.shorten = keep_start if is_plain else shorten
        self.conversation, self.offers_recall = conversation, conversation.offers_recall
        self.spans = find_spans(conversation.stats, conversation.head, conversation.format)
        self.standing = find_standing(conversation, find_passages(conversation, self.spans), is_plain)
        self.passages, self.request = self.standing.passages, self.standing.request
        self.pins = explicit_pins(conversation, self.passages)
        self.required = dict.fromkeys([*self.request, *self.pins])
        self.frame_tokens = MESSAGE_TOKENS + count(Frame("", self.offers_recall).enclose("…100", may_hide_changes=True))
        self.by_step: list[list[Passage]] = [[] for _ in self.spans]
        for passage in self.passages:
            self.by_step[passage.step].append(passage)
        stats = conversation.stats
        self.step_tokens = [
            sum(stat.tokens for stat in stats[span.start : span.stop])
            + REPAIR_TOKENS * (len(span.unanswered) + len(span.strays))
            for span in self.spans
        ]
        self._tokens_from = [*accumulate(reversed(self.step_tokens), initial=0)][::-1]
        self._bytes_from = [*accumulate((stat.size_bytes for stat in reversed(stats)), initial=0)][::-1]
        self._quote_tokens: dict[Passage, int] = {}
        self._count = cache(count)  # a pass over a giant result takes seconds

    @cached_property
    def steps(self) -> list[Step]:
        return [
            Step(
                role=span.role,
                text="\n".join(passage.searchable for passage in passages),
                tokens=tokens,
                tools=tuple(passage.call.name for passage in passages if passage.call),
            )
            for span, passages, tokens in zip(self.spans, self.by_step, self.step_tokens, strict=True)
        ]

    @cached_property
    def carried_tokens(self) -> int:
        conversation = self.conversation
        carried = carried_messages(conversation, len(conversation.messages))
        return sum(conversation.stats_of(message).tokens for message in carried)

    @property
    def prompt_text(self) -> str:
        conversation = self.conversation
        leading = (conversation.entry(index).text for index in range(conversation.head))
        return "\n".join([conversation.format.system_text(conversation.request), *leading])

    @cached_property
    def newest_step(self) -> int:
        """The first step that the model has not read to its end. A reminder may follow the newest results."""
        step = len(self.spans)
        while step and self.spans[step - 1].role in ("user", "system"):
            step -= 1
        has_results = step and self.conversation.stats[self.spans[step - 1].stop - 1].role == "tool"
        return step - 1 if has_results or step == len(self.spans) else step

    @cached_property
    def last_possible_step(self) -> int:
        """The latest step with which the kept ones may begin."""
        if self.spans[self.newest_step].role not in ("user", "system"):
            return self.newest_step
        steps = range(self.newest_step, len(self.spans))
        return next((step for step in reversed(steps) if self.spans[step].role == "user"), self.newest_step)

    @cached_property
    def first_possible_step(self) -> int:
        """A provider would ignore a record that stood before its own compaction."""
        restart = self.conversation.ignored
        return sum(span.start <= restart for span in self.spans) if restart else 0

    def start_of(self, step: int) -> int:
        return self.spans[step].start if step < len(self.spans) else len(self.conversation.messages)

    def tail_tokens(self, step: int) -> int:
        return self._tokens_from[step]

    def tail_bytes(self, step: int) -> int:
        return self._bytes_from[self.start_of(step)]

    def text_tokens(self, passage: Passage) -> int:
        return self._count(passage.text)

    def quote_tokens(self, passage: Passage) -> int:
        if passage not in self._quote_tokens:
            self._quote_tokens[passage] = count(Frame().quote(passage)) + GAP_TOKENS + self.media_tokens(passage)
        return self._quote_tokens[passage]

    def media_tokens(self, passage: Passage) -> int:
        stat = self.conversation.stats[passage.index]
        return stat.guessed_tokens if stat.media and self.brings_media(passage) else 0

    def quotes_tokens(self, passages: Iterable[Passage]) -> int:
        return sum(map(self.quote_tokens, passages))

    def brings_media(self, passage: Passage) -> bool:
        """Whether its images and files go with it into a record, which as a user's message can hold no reply's."""
        is_wanted = passage in self.required or (passage.step >= self.last_possible_step and not passage.is_abridged)
        return is_wanted and passage.has_media and self.conversation.stats[passage.index].role in ("user", "tool")

    def abridge(self, passage: Passage, text: str) -> None:
        """Have `passage` quoted with `text`, and without its media and its call's long arguments."""
        passage.text, passage.is_abridged = text, True
        self._quote_tokens.pop(passage, None)

    def required_tokens(self, step: int) -> int:
        """The least that a record takes when `step` is the first one kept."""
        quotes = sum(self.quote_tokens(passage) for passage in self.required if passage.step < step)
        return self.carried_tokens + (self.frame_tokens + quotes if quotes else 0)


def ends_in_signed_tool_round(conversation: Conversation) -> bool:
    """Its thinking is stale after a cut, and the provider refuses the round without it."""
    runs = groupby(reversed(conversation.stats), key=lambda stat: stat.role == "assistant")
    for is_reply, run in runs:
        if is_reply and any(stat.bound for stat in run):
            return conversation.stats[-1].role != "assistant"
        if not is_reply and not any(stat.role == "tool" for stat in run):
            break
    return False
