"""Upstream calls through a boto3 client's own signer, handlers and connections."""

import math
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import urllib3.exceptions
from botocore import exceptions
from botocore.awsrequest import AWSRequest
from botocore.hooks import first_non_none_response

from contextkeel.effects import Head, LinkError, Send
from contextkeel.exchange.request import TENANT_HEADER, ClientRequest
from contextkeel.jsonio import Json

CONVERSE, INVOKE = ("Converse", "ConverseStream"), ("InvokeModel", "InvokeModelWithResponseStream")  # whole, streamed
_UNSENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)
_TIMEOUTS = (exceptions.ConnectTimeoutError, urllib3.exceptions.TimeoutError, TimeoutError)
# Not botocore's bare HTTPClientError: that is a fault in the request itself, and may quote a header with a key.
_FAILURES = (exceptions.ConnectionError, exceptions.ConnectionClosedError, urllib3.exceptions.HTTPError, OSError)


class BotoCall(NamedTuple):
    endpoint: Any
    operation: Any
    request_dict: Json  # before it was signed
    asked: ClientRequest
    unsent: list[Any]  # the client's own signed request, until the first attempt takes it


class BotoLink:
    def __init__(self, call: BotoCall) -> None:
        self._call = call
        self._response: Any = None

    def send(self, request: Send) -> Head:
        call, asked = self._call, self._call.asked
        names = CONVERSE if call.operation.name in CONVERSE else INVOKE
        name = names[asked.format.streams(asked.format.request_in(request.url, {}))]
        operation = call.operation.service_model.operation_model(name)
        own_s = None if request.outlasts_client else asked.read_timeout_s
        self._silence_s = min(own_s or math.inf, request.timeout_s or math.inf)
        outgoing = (
            self._with_own_key(request, operation) if request.own_credentials else self._signed(request, operation)
        )
        if self._silence_s < math.inf:
            outgoing.context = {**call.request_dict["context"], "read_timeout": self._silence_s}
        try:
            # The client's handlers may add the primary's key, or answer in place of the network.
            event = f"before-send.bedrock-runtime.{name}"
            answers = () if request.own_credentials else call.endpoint._event_emitter.emit(event, request=outgoing)
            self._response = response = first_non_none_response(answers) or call.endpoint.http_session.send(outgoing)
            chunks = (
                response.raw.stream() if outgoing.stream_output and response.status_code < 300 else [response.content]
            )
        except _FAILURES as error:
            raise _link_error(error) from error
        self._chunks: Iterator[bytes] = filter(None, chunks)
        return Head(response.status_code, [(name.lower(), value) for name, value in response.headers.items()])

    def _signed(self, request: Send, operation: Any) -> Any:
        """A signature covers the path, the body and the time, so each later attempt needs its own."""
        call, template = self._call, self._call.request_dict
        first = call.unsent.pop() if call.unsent else None
        is_unchanged = request.body is call.asked.body and request.url == call.asked.url
        if first and is_unchanged and TENANT_HEADER not in first.headers:
            return first
        headers = {name: value for name, value in template["headers"].items() if name.lower() != TENANT_HEADER}
        changed = {"url": request.url, "body": request.body, "headers": headers, "context": dict(template["context"])}
        return call.endpoint.create_request(template | changed, operation)

    def _with_own_key(self, request: Send, operation: Any) -> Any:
        headers = {name: value for name, value in request.headers.items() if not name.startswith("x-amz-")}
        streams = operation.has_event_stream_output
        url = request.url if request.other_origin else self._signed(request, operation).url  # as handlers reroute it
        return AWSRequest(request.method, url, headers, request.body, stream_output=streams).prepare()

    def read(self, timeout_s: float | None) -> bytes:
        try:
            if (limit_s := min(timeout_s or math.inf, self._silence_s)) < math.inf and (connection := self._socket()):
                connection.settimeout(limit_s)
            return next(self._chunks, b"")
        except _FAILURES as error:
            raise _link_error(error) from error

    def _socket(self) -> Any:
        """None once the connection is back in the pool, and where a handler made up the response."""
        return getattr(getattr(self._response and self._response.raw, "connection", None), "sock", None)

    def interrupt(self) -> None:
        if connection := self._socket():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        response, self._response = self._response, None
        with suppress(AttributeError):  # a response that a handler made up may have neither
            response.raw.close()
            response.raw.release_conn()


def _link_error(error: Exception) -> LinkError:
    message = f"{type(error).__name__}: {error}"
    return LinkError(message, timed_out=isinstance(error, _TIMEOUTS), connected=not isinstance(error, _UNSENT))
