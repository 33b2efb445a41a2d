"""The simulated provider: judge a request, record it, and answer from the script."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import httpx2

from contextkeel.jsonio import Json, dumps, loads
from contextkeel.testing import gemini, ollama, routes, server
from contextkeel.testing.billing import PromptCache, tokens_after_truncation
from contextkeel.testing.counting import count_texts
from contextkeel.testing.delivery import Delivery, error_response, streamed_response, whole_response
from contextkeel.testing.faults import Fault
from contextkeel.testing.judging import APIS, Verdict, examine, output_cap, rules_for, total
from contextkeel.testing.rules import FormatName, Rules
from contextkeel.testing.script import BilledReply, Call, Reply, Request
from contextkeel.testing.transport import Transport

_Step = TypeVar("_Step")
Script = Iterable[_Step | None] | Callable[[Request], _Step | None]
_NO_FAULT = Fault()


@dataclass(kw_only=True, eq=False)
class Provider(Rules):
    """Every field may be changed between requests."""

    replies: Script[Reply | Call | str] = field(default_factory=list)
    faults: Script[Fault] = field(default_factory=list)
    default_reply: Reply | str = "OK."
    api_key: str | None = field(default=None, repr=False)
    max_bytes: int | None = None
    overflow: str | Callable[[int, int], Fault] | None = None
    """"vague", a message with `{limit}` and `{used}`, or a function from those two to a fault."""
    models: Sequence[str] = ()
    window_metadata: bool | str = False
    """Whether `/v1/models` states windows. A string names the field."""
    record: bool = True
    requests: list[Request] = field(default_factory=list, init=False, repr=False)
    request_count: int = field(default=0, init=False)
    refused_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        # A list is used up as a queue, so take a copy of the caller's.
        if isinstance(self.replies, list):
            self.replies = list(self.replies)
        if isinstance(self.faults, list):
            self.faults = list(self.faults)
        self._lock = threading.Lock()
        self._cache = PromptCache()
        self._models_seen: dict[str, None] = {}
        self._loaded: dict[str, int | None] = {}
        self._releases = 0

    def transport(self) -> Transport:
        """For sync and async clients alike."""
        return Transport(self._answer)

    def http_client(self, **options: Any) -> httpx2.Client:
        return httpx2.Client(transport=self.transport(), **options)

    def async_http_client(self, **options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self.transport(), **options)

    def serve(self, port: int = 0) -> AbstractContextManager[str]:
        """Gives `http://127.0.0.1:PORT`. An exception in a scripted function is raised again on leaving."""
        return server.serve(port, self._answer, lambda: self._releases)

    def release(self) -> None:
        """Lets every response that is stalled on a socket go on."""
        with self._lock:
            self._releases += 1

    def judge(self, body: Json, format: FormatName) -> Verdict:
        return examine(loads(dumps(body)), format, self)

    @property
    def refused(self) -> list[Request]:
        return [request for request in self.requests if request.refused]

    def _answer(self, request: Request) -> Delivery:
        routes.identify(request)
        verdict = self._examine(request)
        refusal = self._refusal(request, verdict)
        self._note(request)
        # Other routes do not use up the script, so that a look-up in the background cannot shift it.
        request.fault = self._next("faults", request) if request.route == "reply" else None
        fault = request.fault or _NO_FAULT
        if fault.replaces_reply:
            return error_response(request, fault, fault)
        if fault.before_headers and fault.ending != "stall":
            return whole_response(request, 200, b"", fault)
        if refusal and refusal.ending == "error" and request.stream:
            return self._reply(request, verdict, Reply(), refusal)
        if refusal:
            return error_response(request, refusal, fault if fault.before_headers else refusal)
        if request.route != "reply":
            return whole_response(request, 200, self._metadata(request), fault)
        request.reply = self._next_reply(request)
        return self._reply(request, verdict, request.reply, fault)

    def _examine(self, request: Request) -> Verdict:
        if request.route in ("models", "load", "unknown"):
            return Verdict(format=request.format, problems=[])
        if not request.body:
            return Verdict(format=request.format, problems=["The request body is not a JSON object with fields."])
        rules = self if request.route == "reply" else Rules(token_ratio=self.token_ratio, prefill=True)
        verdict = examine(request.body, request.format, rules, request.model)
        verdict.problems[:0] = routes.missing_fields(request)
        request.tokens, request.countable = verdict.tokens, verdict.countable or request.body
        return verdict

    def _refusal(self, request: Request, verdict: Verdict) -> Fault | None:
        if refusal := self._refusal_at_the_door(request):
            request.problems = [refusal.message, *verdict.problems]
            return refusal
        if request.route == "unknown":
            return Fault(status=404, message=f"Unknown request URL: {request.method} {request.path}")
        request.problems = verdict.problems
        if verdict.ok:
            return None
        message = verdict.problems[0]
        if verdict.overflows and len(verdict.problems) == 1:
            return self._overflow(request, message)
        kind = "previous_response" if message.startswith("Previous response") else None
        return Fault(status=404 if message.startswith("Item with id") else 400, kind=kind, message=message)

    def _refusal_at_the_door(self, request: Request) -> Fault | None:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        keys = (bearer, request.headers.get("x-api-key"), request.headers.get("api-key"), *gemini.keys_in(request))
        if self.api_key is not None and self.api_key not in keys:
            return Fault.auth()
        if self.max_bytes is not None and len(request.raw) > self.max_bytes:
            return Fault(status=413, kind="too_large", message="Request exceeds the maximum size")
        return None

    def _overflow(self, request: Request, native_message: str) -> Fault:
        limit = self._window_for(request) or 0
        if self.overflow is None:
            return Fault(status=400, kind="overflow", message=native_message)
        if callable(self.overflow):
            return self.overflow(limit, request.tokens)
        wording = "Bad request." if self.overflow == "vague" else self.overflow
        return Fault(status=400, message=wording.format(limit=limit, used=request.tokens))

    def _window_for(self, request: Request) -> int | None:
        return rules_for(request.body, request.format, self).window_of(request.model)

    def _note(self, request: Request) -> None:
        if request.format == "ollama" and request.model:
            self._loaded[request.model] = self._window_for(request)
        if request.route == "load" or (request.method == "GET" and request.path in routes.LOCAL_SERVER_PAGES):
            return
        with self._lock:
            self.request_count += 1
            self.refused_count += bool(request.problems)
            request.number = self.request_count
            if request.model:
                self._models_seen[request.model] = None
            if self.record:
                self.requests.append(request)

    def _next(self, name: str, request: Request) -> Any:
        script = getattr(self, name)
        if callable(script):
            return script(request)
        with self._lock:
            script = getattr(self, name)
            if isinstance(script, list):
                return script.pop(0) if script else None
            steps: Iterator[Any] = iter([script] if isinstance(script, str) else script)
            setattr(self, name, steps)
            return next(steps, None)

    def _next_reply(self, request: Request) -> Reply:
        step = self._next("replies", request)
        step = self.default_reply if step is None else step
        reply = Reply(step) if isinstance(step, str) else Reply(calls=[step]) if isinstance(step, Call) else step
        if not isinstance(reply, Reply):
            raise TypeError(f"a scripted reply must be a Reply, a Call or a string, not {type(reply).__name__}")
        if reply.reasoning is None and APIS[request.format].thinks(request.body, self):
            reply = replace(reply, reasoning="Let me think.")
        cap = output_cap(request.countable)
        if cap and (tokens := count_texts([reply.text])) > cap:
            reply = replace(reply, text=reply.text[: len(reply.text) * cap // tokens], calls=(), stop="length")
        return reply

    def _reply(self, request: Request, verdict: Verdict, reply: Reply, fault: Fault) -> Delivery:
        said = [reply.text, reply.reasoning or "", *(call.name + call.arguments_text for call in reply.calls)]
        turn = BilledReply(
            request=request,
            reply=reply,
            input_tokens=self._bill(request, verdict, reply),
            output_tokens=round(count_texts(said) * self.token_ratio),
            finishes=fault.finish_reason,
        )
        api = APIS[request.format]
        if request.stream:
            return streamed_response(request, list(api.events(turn, self)), fault)
        return whole_response(request, 200, api.whole(turn, self), fault)

    def _bill(self, request: Request, verdict: Verdict, reply: Reply) -> int:
        if reply.input_tokens is not None:
            return reply.input_tokens
        window = self._window_for(request)
        if window is not None and verdict.tokens > window:
            request.truncated = True
            return tokens_after_truncation(verdict.parts, window, self)
        with self._lock:
            request.cached_tokens = total(self._cache.read_and_write(request.model, verdict.parts), self)
        return verdict.tokens

    def _metadata(self, request: Request) -> Json:
        if request.format == "ollama":
            return ollama.metadata(request, self, self._loaded.copy())
        if request.route == "count" and request.format == "gemini":
            return {"totalTokens": request.tokens}
        if request.route == "count":
            kind = {"object": "response.input_tokens"} if request.format == "responses" else {}
            return {**kind, "input_tokens": request.tokens}
        usual = "max_input_tokens" if request.format == "anthropic" else "max_model_len"
        window_field = usual if self.window_metadata is True else self.window_metadata or None
        return routes.model_list(request, [*self.models, *self._models_seen.copy()], self, window_field)
