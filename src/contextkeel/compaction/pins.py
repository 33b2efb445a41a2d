"""Which passages are pinned."""

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.outlines.embedded import unescaped
from contextkeel.compaction.passages import Passage
from contextkeel.settings import Pin


def explicit_pins(conversation: Conversation, passages: list[Passage]) -> list[Passage]:
    marked = set(conversation.pinned)
    return [passage for passage in passages if passage.index in marked or passage.call_index in marked]


def rule_pins(conversation: Conversation, passages: list[Passage], pin: Pin | None) -> list[Passage]:
    if pin is None:
        return []
    history = range(conversation.head, len(conversation.messages))
    chosen = {index for index in history if pin.when(conversation.messages[index])} if pin.when else set()
    keywords = [keyword.casefold() for keyword in pin.keywords]

    def matches(passage: Passage) -> bool:
        if passage.index in chosen or passage.call_index in chosen or (passage.call and passage.call.name in pin.tools):
            return True
        text = unescaped(passage.searchable).casefold() if keywords else ""
        return any(keyword in text for keyword in keywords)

    matching = set(filter(matches, passages))
    messages = {passage.handle for passage in matching}  # the pieces of one message go together
    return [passage for passage in passages if passage.handle in messages]
