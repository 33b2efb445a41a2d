"""What cutting a conversation has saved, against sending all of it. The unit is one token of input."""

from itertools import pairwise

from contextkeel.compaction.conversation import tokens_of
from contextkeel.compaction.view import View

CACHE_READ, CACHE_WRITE, OUTPUT = 0.1, 1.25, 5


def so_far(view: View) -> int:
    """Each request since the cut has read less from the cache."""
    if not (cut := view.cut):
        return 0
    roles = [stat.role for stat in view.conversation.stats[cut.made_at - 1 :]]
    requests = sum(before != "assistant" and role == "assistant" for before, role in pairwise(roles))
    return cut.saved + int(requests * CACHE_READ * (view.conversation.tokens - view.tokens))


def of_cutting(before: View, after: View, is_cached: bool) -> int:
    """The new view must be written to the cache. That is a loss, unless the old one was not there either."""
    conversation = after.conversation
    if not is_cached:
        return int(CACHE_WRITE * (before.tokens - after.tokens))
    newest = sum(map(tokens_of, conversation.stats[max(conversation.head, conversation.last_index("assistant")) :]))
    return int((CACHE_READ - CACHE_WRITE) * (after.tokens - conversation.fixed_tokens - newest))


def price_of_notes(view: View, tokens: int, is_cached: bool) -> int:
    return int((CACHE_READ if is_cached else 1) * view.tokens + OUTPUT * tokens)
