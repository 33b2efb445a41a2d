"""Which of the files that a client pasted into the conversation are the most wanted."""

from collections import Counter
from itertools import count

from contextkeel.compaction.material import Material
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.pieces import named_path
from contextkeel.memo import Memo


class FileArrivals:
    """A client may rewrite all its files into one message, in any order, so only we can know which came last."""

    def __init__(self) -> None:
        self._cuts = count(1)
        self._first_seen: Memo[int, int] = Memo(20_000)

    def rank(self, material: Material) -> None:
        """Files that the request names, then each message's newest: one long list must not push out a short one."""
        files, target, now = material.standing.files, material.conversation.target, next(self._cuts)

        def arrival(file: Passage) -> int:
            key = hash((target, file.text.strip()))
            return self._first_seen.get(key) or self._first_seen.put(key, now)

        asked = "\n".join(passage.text for passage in material.request)
        tokens_by_message, place = Counter[int](), dict[Passage, tuple[bool, int]]()
        for file in sorted(files, key=arrival, reverse=True):
            name = (named_path(file.text) or "").rpartition("/")[2]
            place[file] = not (name and name in asked), tokens_by_message[file.index]
            tokens_by_message[file.index] += material.quote_tokens(file)
        files.sort(key=lambda file: (*place[file], material.quote_tokens(file)))
