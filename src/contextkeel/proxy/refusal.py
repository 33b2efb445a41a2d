"""The proxy's own errors, in the client's format."""

from aiohttp import web

from contextkeel.formats import FORMATS, Format
from contextkeel.jsonio import dumps


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, *, worth_retrying: bool = False) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.worth_retrying = status, code, message, worth_retrying

    def response(self, format: Format) -> web.Response:
        headers = {"x-should-retry": str(self.worth_retrying).lower(), "x-contextkeel-failure": self.code}
        if self.status == 426:  # which must name the protocol to use
            headers |= {"upgrade": "HTTP/1.1", "connection": "upgrade"}
        body = format.error_body(self.status, self.code, self.message)
        headers |= format.error_headers(body)
        return web.Response(status=self.status, headers=headers, body=dumps(body), content_type="application/json")

    def event(self, format: Format) -> bytes:
        return format.framing.joined([format.error_frame(self.status, self.code, self.message)])


def likely_format(request: web.BaseRequest) -> Format:
    """For an error on a route that has no format of its own."""
    known = (format for format in FORMATS.values() if any(name in request.headers for name in format.protocol_headers))
    return next(known, FORMATS["chat"])
