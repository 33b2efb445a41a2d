"""Which of the files that a client pasted into the conversation are the most wanted."""

from collections import Counter
from itertools import count

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.pieces import named_path, split
from contextkeel.memo import Memo

LARGE_MESSAGE = 1000  # tokens


class FileArrivals:
    """A client may rewrite all its files into one message, in any order, so only we can know which came last."""

    def __init__(self) -> None:
        self._clock = count(1)
        self._first_seen: Memo[int, int] = Memo(20_000)

    def watch(self, conversation: Conversation) -> None:
        """Note the files of a request that is near its budget, so that the first cut knows what is new."""
        now = next(self._clock)
        for message, stat in zip(conversation.messages, conversation.stats, strict=True):
            is_large = stat.role == "user" and stat.tokens > LARGE_MESSAGE
            if is_large and self._arrival(conversation, stat.digest, now) == now:
                for piece in (piece for block in conversation.format.text_blocks(message) for piece in split(block)):
                    self._arrival(conversation, piece.text.strip(), now)

    def rank(self, cut_index: CutIndex) -> None:
        """Files that the request names, then each message's newest: one long list must not push out a short one."""
        files, conversation, now = cut_index.standing.files, cut_index.conversation, next(self._clock)
        asked = "\n".join(passage.text for passage in cut_index.request)
        tokens_by_message, place = Counter[int](), dict[Passage, tuple[bool, int]]()
        for file in sorted(files, key=lambda file: -self._arrival(conversation, file.text.strip(), now)):
            name = (named_path(file.text) or "").rpartition("/")[2]
            place[file] = not (name and name in asked), tokens_by_message[file.index]
            tokens_by_message[file.index] += cut_index.quote_tokens(file)
        files.sort(key=lambda file: (*place[file], cut_index.quote_tokens(file)))

    def _arrival(self, conversation: Conversation, content: object, now: int) -> int:
        key = hash((conversation.target, content))
        return self._first_seen.get(key) or self._first_seen.put(key, now)
