"""Results that change from their first send: those of capped tools, and the answers to recall."""

from dataclasses import replace

from contextkeel.compaction import recall
from contextkeel.compaction.additions import forget_additions
from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut_store import prefix_keys
from contextkeel.compaction.markers import RECALL_PLACEHOLDER
from contextkeel.compaction.offer import is_declared, is_recall
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.search import forget_texts
from contextkeel.compaction.shorten import keep_start, shorten
from contextkeel.compaction.shorten.data import keep_fields
from contextkeel.compaction.spans import find_spans
from contextkeel.errors import SettingsError
from contextkeel.events import Events, Target
from contextkeel.memo import Memo
from contextkeel.settings import Settings, Shorten

REMEMBERED_CHARACTERS = 16_000_000


class Rewrites:
    def __init__(self, settings: Settings, events: Events) -> None:
        self._events = events
        self._rules = {n: r if isinstance(r, Shorten) else Shorten(function=r) for n, r in settings.results.items()}
        self._page_tokens = recall.page_tokens(settings.budget or settings.window)
        self._known: Memo[tuple[str, str, bool], str] = Memo(REMEMBERED_CHARACTERS)

    def may_apply(self, conversation: Conversation) -> bool:
        return bool(self._rules) or any(conversation.stats[index].asks_recall for index in conversation.special)

    def apply(self, conversation: Conversation) -> Conversation:
        passages = find_passages(conversation, find_spans(conversation.stats, conversation.head, conversation.format))
        keys = prefix_keys(conversation, None)
        offers_recall = is_declared(conversation.format, conversation.without_talk)
        texts: dict[int, dict[int, str]] = {}
        capped = 0
        for passage in passages:
            if passage.position < 0 or passage.call is None:
                continue
            asks_recall = _is_placeholder(passage)
            if asks_recall or (passage.call.name in self._rules and passage.index not in conversation.pinned):
                key = keys[passage.index + 1], passage.handle, offers_recall
                if (text := self._known.get(key)) is None:
                    if asks_recall:
                        text = self._recalled(passage.call.arguments, passage.step, passages, conversation.target)
                    else:
                        text = self._capped(passage, offers_recall, conversation.target)
                    self._known.put(key, text, len(text) + 200)
                if text != passage.text:
                    texts.setdefault(passage.index, {})[passage.position] = text
                    capped += not asks_recall
        return _with_texts(conversation, texts, capped) if texts else conversation

    def _recalled(self, arguments: str, step: int, passages: list[Passage], target: Target) -> str:
        earlier = [passage for passage in passages if passage.step < step and not _is_placeholder(passage)]
        try:
            return recall.answer(arguments, earlier, self._page_tokens)
        except Exception as error:
            self._events.degraded(target, "recall", error)
            return recall.FAILED

    def _capped(self, passage: Passage, offers_recall: bool, target: Target) -> str:
        assert passage.call
        rule, text = self._rules[passage.call.name], passage.text
        if rule.function and not isinstance(text := rule.function(text), str):
            raise SettingsError(
                f"the function for results of {passage.call.name!r} must return text, not {type(text).__name__}"
            )
        handle = passage.handle * offers_recall
        try:
            text = keep_fields(text, rule.fields) if rule.fields else text
            return shorten(text, rule.max_tokens, handle) if rule.max_tokens else text
        except Exception as error:
            self._events.degraded(target, "results", error)
            return keep_start(text, rule.max_tokens, handle) if rule.max_tokens else text

    def clear(self) -> None:
        self._known.clear()
        forget_texts()
        forget_additions()


def _is_placeholder(passage: Passage) -> bool:
    """Only the recall tool's own result counts: a fetched page that quotes the placeholder does not."""
    return bool(passage.call and is_recall(passage.call.name) and RECALL_PLACEHOLDER in passage.text[:200])


def _with_texts(conversation: Conversation, texts: dict[int, dict[int, str]], capped: int) -> Conversation:
    messages, stats = list(conversation.messages), list(conversation.stats)
    for index, results in texts.items():
        messages[index] = conversation.format.with_results(messages[index], results)
        stats[index] = conversation.stats_of(messages[index])._replace(digest=stats[index].digest)
    return replace(conversation, messages=messages, stats=stats, changed=True, capped_results=capped)
