"""One request's whole life. It does no I/O, so every way in shares it.

1. `flow.py` parses the body, and gives the primary model and then each fallback its turn.
2. `model_attempts.py` has `prepare.py` make the request for that model, and `attempt.py` send it and deliver the reply.
3. After a failure it waits, or has `resizing.py` make another request. `learning.py` keeps what that taught.

A driver performs the effects: see `contextkeel.transport`. The first output is a `Respond`. With a `body` it is the
whole response, good or bad. Without one it opens a stream, and later outputs are whole frames, to be written as is.
`LinkError` is raised, only ever before the `Respond`, when the first real cause was the network.
"""

from functools import partial

from contextkeel import telemetry
from contextkeel.effects import Steps, Work
from contextkeel.exchange import otel
from contextkeel.exchange.downstream import Downstream
from contextkeel.exchange.model_attempts import OFF_LOOP_BYTES, ModelAttempts
from contextkeel.exchange.request import ClientRequest, stated_timeout_s
from contextkeel.exchange.routes import Route, routes
from contextkeel.exchange.services import Services
from contextkeel.jsonio import Json, loads
from contextkeel.recovery.failed_attempt import FailedAttempt
from contextkeel.recovery.failure import TOO_LARGE, TRANSIENT, Kind
from contextkeel.recovery.retry_budget import RetryBudget
from contextkeel.streaming.relay import Relay

_OUTAGES = TRANSIENT | {Kind.QUOTA, Kind.MODEL_UNAVAILABLE}
_WORTH_A_FALLBACK = _OUTAGES | TOO_LARGE | {Kind.OUTPUT_BUDGET}
_DOWN_FOR_S = 60


def exchange(services: Services, asked: ClientRequest) -> Steps[None]:
    if (body := asked.parsed) is None:
        body = (yield Work(partial(_parse, asked.body))) if len(asked.body) > OFF_LOOP_BYTES else _parse(asked.body)
    request = asked.format.request_in(asked.url, body)
    candidates = list(routes(asked, request, services.settings.fallbacks if body else ()))
    if len(candidates) > 1 and asked.format.history_is_on_server(request):
        candidates = [route for route in candidates if not route.other_origin]
    steps = _try_each_model(services, asked, request, candidates)
    if telemetry.is_configured():
        steps = otel.of_exchange(steps, asked, request, candidates[0].target)
    if trace := services.trace:
        recorder = trace.begin(asked.format, request, asked.body, candidates[0].target, asked.url, asked.headers)
        steps = recorder.watching(steps)
    yield from steps


def _try_each_model(services: Services, asked: ClientRequest, request: Json, candidates: list[Route]) -> Steps[None]:
    retry, primary = services.settings.retry, candidates[0].target
    relay = Relay(asked.format, request, buffered=retry.buffered) if asked.format.streams(request) else None
    downstream = Downstream(asked=asked, events=services.events, relay=relay)
    retries = RetryBudget(retry, services.clock, asked.read_timeout_s, stated_timeout_s(asked.headers))
    causes: list[FailedAttempt] = []
    for position, route in enumerate(candidates, 1):
        if causes:
            downstream.note("fallback", route.target, cause=causes[-1].kind.value, primary=primary.model)
        attempts = ModelAttempts(services, downstream, route, retries, request)
        profile = attempts.profile
        is_down = profile.now() < profile.failed_at + _DOWN_FOR_S
        retries.turn_to_model(models_after=len(candidates) - position, known_down=is_down)
        if (cause := (yield from attempts.run())) is None:
            return
        causes.append(cause)
        if cause.kind in _OUTAGES and not cause.flaw and attempts.may_resend:
            profile.failed_at = profile.now()
        if not (attempts.may_resend and _may_step_down(cause, route)):
            break
    yield from downstream.give_up(causes[0], primary)


def _parse(body: bytes) -> Json:
    try:
        request = loads(body)
    except (ValueError, RecursionError):
        return {}
    return request if isinstance(request, dict) else {}


def _may_step_down(cause: FailedAttempt, route: Route) -> bool:
    """One fallback's bad key or strict rules are no reason to pass over the next."""
    return cause.kind in _WORTH_A_FALLBACK or (route.fallback is not None and cause.kind is not Kind.CONTENT_FILTER)
