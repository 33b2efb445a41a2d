"""Requests that carry an AWS signature. We have no credentials, so only the client's own bytes can go out under it."""

from contextkeel.effects import Head, Send
from contextkeel.exchange.reading import LARGEST_ERROR_BYTES
from contextkeel.exchange.request import ClientRequest
from contextkeel.formats import FORMATS
from contextkeel.jsonio import dumps
from contextkeel.transport.async_driver import AsyncLink

_REMEDY = (
    "The contextkeel proxy has no AWS credentials, and cannot sign a request anew. Send a Bedrock API key as a bearer "
    "token (AWS_BEARER_TOKEN_BEDROCK) in place of the SigV4 signature, or use keel.wrap(client) in place of the proxy."
)
_MUST_CHANGE = f"This request is signed with SigV4, but has to be changed before it can be sent. {_REMEDY}"
_WAS_REFUSED = f"The upstream refused this request's SigV4 signature, which covers the host it was sent to. {_REMEDY}"
_AWS = FORMATS["converse"]


class SignedLink:
    """An `AsyncLink` that answers in the upstream's place where the signature does not hold.

    A request that needs no change is still sent: a gateway may accept its signature, or sign it anew.
    """

    def __init__(self, inner: AsyncLink, asked: ClientRequest) -> None:
        self._inner, self._asked = inner, asked
        self._unread: list[bytes] | None = None  # of a response that we hold

    async def send(self, request: Send) -> Head:
        self._unread = None
        if request.own_credentials:
            return await self._inner.send(request)
        if (request.url, request.body) != (self._asked.url, self._asked.body):
            return self._refusal(_MUST_CHANGE)
        if (head := await self._inner.send(request)).status not in (401, 403):
            return head
        body = b""
        while len(body) < LARGEST_ERROR_BYTES and (chunk := await self._inner.read()):
            body += chunk
        self._unread = [body]
        return self._refusal(_WAS_REFUSED) if b"signature" in body.lower() else head

    def _refusal(self, message: str) -> Head:
        """In AWS's shape and in the format's own, since either kind of SDK may have signed."""
        own, aws = (format.error_body(403, "signed_request", message) for format in (self._asked.format, _AWS))
        self._unread = [dumps(own | aws)]
        return Head(403, [("content-type", "application/json"), *_AWS.error_headers(aws).items()])

    async def read(self) -> bytes:
        if self._unread is None:
            return await self._inner.read()
        return self._unread.pop() if self._unread else b""

    async def close(self) -> None:
        await self._inner.close()
