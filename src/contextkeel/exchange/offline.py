"""`Keel.fit`: the request that an exchange would send, made without a network."""

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.fitted import Fitted
from contextkeel.effects import Steps, run_offline
from contextkeel.exchange.prepare import Preparer
from contextkeel.exchange.services import Services
from contextkeel.jsonio import dumps, loads


def fit(services: Services, conversation: Conversation) -> Fitted:
    if not services.trace:
        return run_offline(_fitting(services, conversation))
    body = dumps(conversation.request)  # now, since the caller goes on to change it
    recorder = services.trace.begin(conversation.format, loads(body), body, conversation.target, "", {})

    def recorded() -> Steps[Fitted]:
        fitted = yield from _fitting(services, conversation)
        recorder.note_sent("fit", "", {}, body if fitted.request is conversation.request else dumps(fitted.request))
        return fitted

    return run_offline(recorder.watching(recorded()))


def _fitting(services: Services, conversation: Conversation) -> Steps[Fitted]:
    def note(action: str, **data: object) -> None:
        services.events.emit(action, conversation.target, **data)

    window = conversation.format.window_asked(conversation.request) or services.settings.window
    preparer = Preparer(services, conversation, window, note)
    yield from preparer.gather()
    outgoing = yield from preparer.prepare()
    if not (outgoing and outgoing.fitted):
        raise preparer.cannot_fit or AssertionError
    yield from preparer.look_ahead(outgoing)
    outgoing.fitted.request = outgoing.request
    return outgoing.fitted
