"""Bedrock's errors, which are the same on each of its routes."""

from contextkeel.formats import eventstream
from contextkeel.formats.base.replies import Replies
from contextkeel.formats.reply import MISSHAPEN
from contextkeel.jsonio import Json, loads

_EXCEPTIONS = {
    **dict.fromkeys((401, 403), "AccessDeniedException"),
    **dict.fromkeys((408, 504), "ModelTimeoutException"),
    **dict.fromkeys((503, 529), "ServiceUnavailableException"),
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
}


class BedrockErrors(Replies):
    def error_body(self, status: int, code: str, message: str) -> Json:
        name = _EXCEPTIONS.get(status, "ValidationException" if status < 500 else "InternalServerException")
        return {"message": message, "__type": name}

    def reworded(self, error: bytes, message: str) -> Json | None:
        """Only an exception from a stream names itself. That of a response is named in its headers, which stay."""
        try:
            name = loads(error)["error"]["type"]
            return {"message": message, "__type": name[0].upper() + name[1:]} if name.endswith("Exception") else None
        except (ValueError, RecursionError, *MISSHAPEN):
            return None

    def error_headers(self, body: Json) -> dict[str, str]:
        return {"x-amzn-errortype": body["__type"]}

    def error_frame(self, status: int, code: str, message: str) -> bytes:
        return eventstream.write_exception(status, message)
