"""A model that writes notes for `compare`, on any server that speaks Chat Completions."""

from urllib.parse import urlsplit

import httpx2

from contextkeel.errors import KeelError, SettingsError
from contextkeel.formats import FORMATS
from contextkeel.formats.reply import Stop
from contextkeel.jsonio import dumps
from contextkeel.keel import Keel
from contextkeel.recovery import classify
from contextkeel.settings import Retry

_OUTPUT_TOKENS = 4000  # above the longest notes, since a model may reason first
_DEADLINE_S = 80


class NoteModel:
    """A summariser. Fitting goes on without notes when one fails, so `check` must be called to learn of that."""

    def __init__(self, name: str, base_url: str, key: str | None) -> None:
        if not _is_web_address(base_url):
            raise SettingsError("--base-url must be an http or https URL, such as http://localhost:8080/v1.")
        if key and not (key.isascii() and key.isprintable()):
            raise SettingsError("The key for the notes model holds characters that a header cannot carry.")
        url = httpx2.URL(base_url)
        self.name, self._url = name, url.copy_with(path=url.path.rstrip("/") + FORMATS["chat"].endpoint)
        self._headers = {"content-type": "application/json", **({"authorization": f"Bearer {key}"} if key else {})}
        self._client = Keel(summarizer=None, retry=Retry(attempts=3, deadline_s=_DEADLINE_S)).http_client()
        self._failure = ""

    def __call__(self, prompt: str) -> str:
        body = dumps(FORMATS["chat"].plain_request({}, self.name, prompt, _OUTPUT_TOKENS))
        try:
            response = self._client.post(self._url, content=body, headers=self._headers, timeout=_DEADLINE_S)
        except httpx2.HTTPError as error:
            self._failure = f"it cannot be reached ({type(error).__name__})"
            raise
        reply = FORMATS["chat"].parse_reply(response.content)
        if response.is_success and reply.stop is not Stop.FAILED:
            return "" if reply.stop is Stop.CUT_OFF else reply.text
        kind = classify(response.status_code, response.headers, response.content).kind
        if kind != "context_overflow":  # which the writer of notes answers with smaller parts
            self._failure = f"it answered with status {response.status_code} ({kind})"
        raise KeelError(kind)

    def check(self) -> None:
        if self._failure:
            raise KeelError(f"The notes model {self.name!r} at {self._url.host} failed: {self._failure}.")

    def close(self) -> None:
        self._client.close()


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(httpx2.URL(text).host) and url.port != 0
    except (ValueError, httpx2.InvalidURL):
        return False
