"""The requests that an agent made to arrive at a history."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.spans import Span
from contextkeel.report.log import Log, LoggedTurn
from contextkeel.report.prices import Charge

T = TypeVar("T")
CACHE_LIFETIME_S = 300  # the shortest that Anthropic and OpenAI state


class Turn(NamedTuple):
    number: int  # from 1
    sent: int  # how many messages the request held
    reply: tuple[int, ...]  # the messages that the model answered with; none, for a request not yet answered
    charge: Charge  # by our count, with the full history
    billed: Charge  # by the log's figures, where it has them
    is_cold: bool  # the request before it was no longer in the cache
    logged: LoggedTurn


def find_turns(conversation: Conversation, spans: list[Span], log: Log) -> list[Turn]:
    stats, head = conversation.stats, conversation.head
    asked = _asked(conversation, spans, log)
    span_ends = {index: span.stop for span in spans for index in range(span.start, span.stop)}
    sizes = list(accumulate((stat.tokens for stat in stats[head:]), initial=conversation.fixed_tokens))
    turns: list[Turn] = []
    for logged, following in zip(asked, [*asked[1:], LoggedTurn(len(stats))], strict=True):
        sent, last, usage = max(head, logged.sent), turns[-1] if turns else None, logged.usage
        stop = min(following.sent, span_ends.get(sent, sent))
        reply = tuple(index for index in range(sent, stop) if stats[index].role == "assistant")
        is_cold = last is not None and _is_cold(logged, last)
        warm = None if is_cold else last
        output = sum(stats[index].tokens for index in reply)
        billed = charge = Charge(sizes[sent - head], warm.charge.input if warm else 0, output)
        if usage:
            cached = min(usage.input, warm.billed.input if warm else 0) if usage.cached is None else usage.cached
            output = output if usage.output is None else usage.output
            billed = Charge(usage.input, min(cached, usage.input - (usage.written or 0)), output, *usage[3:])
        turns.append(Turn(len(turns) + 1, sent, reply, charge, billed, is_cold, logged))
    return turns


def _asked(conversation: Conversation, spans: list[Span], log: Log) -> list[LoggedTurn]:
    stats, inferred = conversation.stats, set[int]()
    if not log.has_only_logged_turns:
        # A greeting that opens the history answers no request.
        inferred = {span.start for span in spans if span.role == "assistant" and span.start > conversation.head}
        if not (inferred or log.logged) or stats[-1].role != "assistant":
            inferred.add(len(stats))
    inferred -= {turn.sent for turn in log.logged}
    return sorted([*log.logged, *map(LoggedTurn, inferred)], key=lambda turn: turn.sent)


def _is_cold(logged: LoggedTurn, last: Turn) -> bool:
    # A prompt that shrank was cut on its way, and would have missed even a warm cache.
    if logged.usage and logged.usage.cached is not None and logged.usage.input >= last.billed.input:
        return 2 * logged.usage.cached < last.billed.input
    if logged.model and last.logged.model and logged.model != last.logged.model:
        return True
    return logged.at is not None and last.logged.at is not None and logged.at - last.logged.at > CACHE_LIFETIME_S


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of `items` at even steps, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]
