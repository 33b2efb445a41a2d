"""How to ask for the rest of a reply whose beginning the client already has."""

from contextkeel.formats import Format
from contextkeel.jsonio import Json
from contextkeel.streaming.relay import Relay
from contextkeel.streaming.seam import Approach, anchor

_INSTRUCTION = (
    "The connection dropped during your last message. Finish that same reply now, with any tool calls that it was to "
    "make, and say nothing about the interruption. Begin by repeating its last words exactly, then carry straight on. "
    "Its last words were:\n"
)


class Continuation:
    """Tries each approach that suits the request, the surest first."""

    def __init__(self, format: Format, relay: Relay, host: str) -> None:
        self._format, self._relay, self._host = format, relay, host
        self._failed: set[Approach] = set()
        self._approach: Approach | None = None

    @property
    def is_under_way(self) -> bool:
        return self._approach is not None

    def is_possible(self, request: Json) -> bool:
        return not self._relay.started or (self._relay.can_go_on and self._format.can_be_joined(request))

    def next_request(self, request: Json) -> Json:
        """Also readies the relay for the reply to it."""
        if self._relay.started:
            self._approach, request = self._choose(request, self._relay.text)
        self._relay.begin(self._approach or Approach.START_OVER)
        return request

    def try_another_way(self) -> bool:
        self._failed.add(self._approach or Approach.START_OVER)
        return Approach.START_OVER not in self._failed

    def _choose(self, request: Json, text: str) -> tuple[Approach, Json]:
        if text.strip() and self._format.wants_free_text(request):
            if Approach.PREFILL not in self._failed and (
                prefilled := self._format.prefilled(request, text, self._host)
            ):
                return Approach.PREFILL, prefilled
            if Approach.ASK not in self._failed:
                return Approach.ASK, self._format.continued(request, text, _INSTRUCTION + anchor(text))
        return Approach.START_OVER, request
