"""Answer the model's calls of the recall tool that we offered. The client never sees them."""

from functools import partial

from contextkeel.compaction import recall
from contextkeel.compaction.cut import Recalled
from contextkeel.compaction.offer import fingerprint
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.spans import find_spans
from contextkeel.effects import Steps, Work
from contextkeel.exchange.prepare import Outgoing, Preparer
from contextkeel.exchange.services import Services
from contextkeel.formats.base import FOREIGN_REASONING
from contextkeel.formats.entry import ToolCall
from contextkeel.formats.parts import paragraphs
from contextkeel.formats.reply import Dropped, ModelReply
from contextkeel.jsonio import Json

MOST_ROUNDS = 5
_SHARE_OF_ROOM, _CALL_TOKENS, _SMALLEST_ANSWER = 0.6, 60, 60
_NO_MORE = "Nothing more can be recalled in this turn. Go on with what you have."


class RecallRounds:
    def __init__(self, services: Services, preparer: Preparer) -> None:
        self._services, self._preparer, self._conversation = services, preparer, preparer.conversation
        self._format = preparer.conversation.format
        self._name: str | None = None
        self._passages: list[Passage] | None = None
        self._count, self._is_last = 0, False
        self.said = ""  # the text of the replies that ended in a recall
        self.is_withdrawn = False

    def ours(self, reply: ModelReply, outgoing: Outgoing) -> Dropped:
        self._name = self._name or (outgoing.fitted.view.recall_tool if outgoing.fitted else None)
        positions = [n for n, call in enumerate(reply.calls) if call.name == self._name]
        return Dropped(positions, [self._name] if self._name and positions else [])

    def next_request(self, reply: ModelReply, outgoing: Outgoing, has_time: bool) -> Steps[Outgoing | None]:
        """After a reply whose calls are all ours. A model that will not stop is asked once more without the tool."""
        preparer = self._preparer
        self._count, self.said = self._count + 1, paragraphs(self.said, reply.text)
        if self._is_last:
            self.is_withdrawn, self._conversation.may_offer_recall = True, False
            preparer.quirks |= {FOREIGN_REASONING}  # it was signed together with the tools
        else:
            self._is_last = self._count > MOST_ROUNDS or not has_time
            results = yield from self._results(reply, reply.calls, outgoing)
            preparer.recall_rounds += [*reply.messages, *self._format.join_results(results)]
        return (yield from preparer.prepare())

    def keep(self, reply: ModelReply, outgoing: Outgoing, earlier_text: str) -> Steps[None]:
        """After the reply that the client gets, which has `earlier_text` before its own."""
        ours = self.ours(reply, outgoing).positions
        if not (ours or self._count) or reply.was_interrupted or self.is_withdrawn or not outgoing.fitted:
            return
        theirs = [call for position, call in enumerate(reply.calls) if position not in ours]
        text = "".join(self._format.read(message).text for message in reply.messages)
        recalled = Recalled(
            as_delivered=fingerprint(earlier_text + text, theirs),
            messages=[*self._preparer.recall_rounds, *reply.messages],
            results=(yield from self._results(reply, [reply.calls[position] for position in ours], outgoing)),
        )
        yield from self._services.fitter.keep_recalls(outgoing.fitted.view, self._preparer.limits(), recalled)

    def _results(self, reply: ModelReply, calls: list[ToolCall], outgoing: Outgoing) -> Steps[list[Json]]:
        budget, results = self._preparer.bounds().budget, list[Json]()
        taken = outgoing.counts.total + sum(self._conversation.stats_of(message).tokens for message in reply.messages)
        room = budget / outgoing.ratio - taken - _CALL_TOKENS * len(calls) if budget else recall.LARGEST_PAGE
        # Pages keep one size where they can, so that the next begins where the last one ended.
        page = recall.page_tokens(budget and int((budget / outgoing.ratio - self._conversation.fixed_tokens) / 3))
        tokens = page if page * len(calls) <= room else int(_SHARE_OF_ROOM * room / max(1, len(calls)))
        self._is_last |= bool(calls) and tokens < _SMALLEST_ANSWER
        for call in calls:
            text = _NO_MORE if self._is_last else (yield Work(partial(self._answer, call, tokens)))
            results.append(self._format.result(call, text, failed=False))
            self._preparer.note("recall", round=self._count, answered=not self._is_last)
        return results

    def _answer(self, call: ToolCall, tokens: int) -> str:
        conversation = self._conversation
        try:
            if self._passages is None:
                self._passages = find_passages(
                    conversation, find_spans(conversation.stats, conversation.head, self._format)
                )
            return recall.answer(call.arguments, self._passages, tokens)
        except Exception as error:
            self._services.events.degraded(conversation.target, "recall", error)
            return recall.FAILED
