"""Notice a client that rewrites its own history: it slides a window, masks old results, or changes its prompt.

A cut then lasts one turn, so notes for it are money lost, and it should cover only what the client is done with.
"""

from contextkeel.compaction.conversation import Conversation
from contextkeel.memo import Memo

_LAST_MESSAGES = 2
_TURN_MESSAGES = 24  # how many may have been added since


class RewritingClients:
    def __init__(self) -> None:
        self._cut_histories: Memo[object, list[bytes]] = Memo(100_000)

    def note_cut(self, conversation: Conversation) -> None:
        digests = [stat.digest for stat in conversation.stats[conversation.head : len(conversation.own_keys) - 1]]
        for digest in digests[-_LAST_MESSAGES:]:
            self._cut_histories.put((conversation.target, digest), digests, len(digests))

    def unsteady_messages(self, conversation: Conversation) -> int | None:
        """For a history that has no cut: how many of its last messages differ from one that was cut just before.

        None where there is no such history, and 0 where only its prompt has changed.
        """
        digests = [stat.digest for stat in conversation.stats[conversation.head :]]
        for position in reversed(range(len(digests) - 1)[-_TURN_MESSAGES:]):
            earlier = self._cut_histories.get((conversation.target, digests[position]))
            if earlier and earlier[-1] != digests[-1] and 2 * len(set(earlier) & set(digests)) > len(set(earlier)):
                pairs = enumerate(zip(earlier, digests, strict=False))
                same = next((at for at, (old, new) in pairs if old != new), len(digests))
                return len(digests) - same
        return None
