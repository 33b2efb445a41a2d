"""The limits of one attempt, and how a view stands against them."""

import math
from dataclasses import dataclass, replace

from contextkeel.compaction.conversation import Conversation, MessageStats
from contextkeel.compaction.view import View

ROOM_FOR_RECALL = 3000  # tokens stay free for its answers


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of one attempt, in the provider's tokens. `None` means that none is known."""

    budget: int | None = None
    ceiling: int | None = None  # the most input that can be sent; used when fixed parts leave no room in the budget
    window: int | None = None  # input and output together, for a call for notes
    basis: object = None  # what the budget comes from, but for the output cap, which may differ on each turn
    max_bytes: int | None = None
    max_media: int | None = None
    max_messages: int | None = None
    ratio: float = 1.0  # the provider's tokens for one of ours
    short_system: bool = False
    minimal: bool = False  # the last two rounds and a minimal record
    replace_cut: bool = False  # the provider refused the view: cut afresh, which also drops stale signed thinking
    wait_s: float = 0  # the longest that the request can wait for notes
    is_sent: bool = False  # the model has seen a view of this request, so one that fits must stay

    def allows(self, stats: list[MessageStats], other_bytes: int) -> bool:
        """By all but the number of tokens."""
        return not (
            (self.max_bytes and other_bytes + sum(stat.size_bytes for stat in stats) > self.max_bytes)
            or (self.max_media and sum(stat.media for stat in stats) > self.max_media)
            or (self.max_messages and len(stats) >= self.max_messages)
        )


def room_for_recall(view: View, limit: float) -> int:
    is_offered = view.recall_tool and view.cut and limit < math.inf
    return int(min(ROOM_FOR_RECALL, (limit - view.conversation.fixed_tokens) / 8)) if is_offered else 0


def arrived_over(view: View, limit: float, most_rounds: int | None) -> bool:
    """Whether it was too large before its last reply, or has none. No turn then came at which to prepare."""
    stats, stop = view.conversation.stats, view.conversation.last_index("assistant")
    if view.cut or stop < 0:
        return not view.cut
    while stop and stats[stop - 1].role == "assistant":
        stop -= 1
    rounds = sum(stat.from_user for stat in stats[:stop])
    return view.tokens - sum(stat.tokens for stat in stats[stop:]) > limit or rounds > (most_rounds or math.inf)


def with_attachments_trusted(conversation: Conversation, limits: Limits) -> Conversation:
    """The price of what the user's request carries is only our estimate, so it must never be why that is not sent."""
    if (index := conversation.last_index("user")) < 0 or not (limits.budget and conversation.stats[index].media):
        return conversation
    stat = conversation.stats[index]
    room = limits.budget / limits.ratio - conversation.fixed_tokens - stat.tokens + stat.guessed_tokens
    if (excess := stat.guessed_tokens - max(0, int(room / 2))) <= 0:
        return conversation
    stats = list(conversation.stats)
    stats[index] = stat._replace(tokens=stat.tokens - excess, guessed_tokens=stat.guessed_tokens - excess)
    return replace(conversation, stats=stats)
