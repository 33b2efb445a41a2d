"""The requests that an agent made to arrive at a history."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.spans import Span
from contextkeel.report.prices import Charge

T = TypeVar("T")


class Turn(NamedTuple):
    number: int  # from 1
    sent: int  # how many messages the request held
    reply: tuple[int, ...]  # the messages that the model answered with; none, for a request not yet answered
    charge: Charge  # with the full history, and the request before it still in the cache


def find_turns(conversation: Conversation, spans: list[Span]) -> list[Turn]:
    stats, head = conversation.stats, conversation.head
    # A greeting that opens the history answers no request.
    replies = [span for span in spans if span.role == "assistant" and span.start > head]
    asked = [(s.start, tuple(i for i in range(s.start, s.stop) if stats[i].role == "assistant")) for s in replies]
    if not asked or stats[-1].role != "assistant":
        asked.append((len(stats), ()))
    sizes = list(accumulate((stat.tokens for stat in stats[head:]), initial=conversation.fixed_tokens))
    turns, cached = [], 0
    for number, (sent, reply) in enumerate(asked, 1):
        charge = Charge(sizes[sent - head], cached, sum(stats[index].tokens for index in reply))
        turns.append(Turn(number, sent, reply, charge))
        cached = charge.input
    return turns


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of `items` at even steps, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]
