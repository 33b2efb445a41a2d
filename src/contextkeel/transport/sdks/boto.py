"""A boto3 client of `bedrock-runtime`. It takes no HTTP client, so its endpoint is replaced."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from io import BytesIO
from typing import Any, NoReturn

from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.exceptions import BotoCoreError, ConnectionClosedError, ReadTimeoutError

from contextkeel.effects import LinkError, Respond
from contextkeel.errors import SettingsError
from contextkeel.exchange.request import TENANT_HEADER, ClientRequest
from contextkeel.formats import FORMATS
from contextkeel.formats.anthropic.clouds import AnthropicOnBedrock
from contextkeel.formats.parts import objects
from contextkeel.jsonio import Json, dumps, loads, without
from contextkeel.settings import PIN_MARK
from contextkeel.transport.binding import Binding
from contextkeel.transport.clients import SyncEvents
from contextkeel.transport.sdks.boto_link import CONVERSE, INVOKE, BotoCall, BotoLink
from contextkeel.transport.sync_driver import Driver

_SERVICE, _CONVERSE, _CLAUDE = "bedrock-runtime", FORMATS["converse"], AnthropicOnBedrock()


def takes(client: object) -> bool:
    return isinstance(client, BaseClient)


def binding_of(client: Any) -> Binding | None:
    return client._endpoint.binding if isinstance(client._endpoint, _ProtectedEndpoint) else None


def wrap(client: Any, binding: Binding) -> Any:
    if (service := client.meta.service_model.service_name) != _SERVICE:
        raise SettingsError(f"wrap takes boto3's client for {_SERVICE!r}, not that for {service!r}.")
    if hasattr(type(client), "__aenter__"):
        raise SettingsError(
            "wrap cannot protect an aiobotocore or aioboto3 client. Wrap a boto3 client and call it with "
            "asyncio.to_thread, or send the requests through `contextkeel serve` with a Bedrock API key."
        )
    endpoint, serializer = client._endpoint, client._serializer
    if binding_of(client):
        endpoint, serializer = endpoint.inner, serializer.inner
    wrapped = object.__new__(type(client))  # `copy` would recurse in the client's `__getattr__`
    vars(wrapped).update(
        vars(client), _endpoint=_ProtectedEndpoint(endpoint, binding), _serializer=_KeepingPins(serializer)
    )
    return wrapped


class _StandIn:
    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)


class _KeepingPins(_StandIn):
    """botocore refuses a field that it does not know, so `Pin.mark` has to go around its serializer."""

    def serialize_to_request(self, arguments: Json, operation: Any) -> Any:
        messages = objects(arguments.get(_CONVERSE.history_field)) if operation.name in CONVERSE else []
        if not any(PIN_MARK in message for message in messages):
            return self.inner.serialize_to_request(arguments, operation)
        plain = [without(each, PIN_MARK) if isinstance(each, dict) else each for each in _CONVERSE.history(arguments)]
        request_dict = self.inner.serialize_to_request(_CONVERSE.with_history(arguments, plain), operation)
        body = loads(request_dict["body"])
        for sent, given in zip(_CONVERSE.history(body), messages, strict=True):
            if given.get(PIN_MARK):
                sent[PIN_MARK] = True
        return request_dict | {"body": dumps(body)}


class _ProtectedEndpoint(_StandIn):
    def __init__(self, inner: Any, binding: Binding) -> None:
        self.inner, self.binding = inner, binding

    def make_request(self, operation: Any, request_dict: Json) -> Any:
        endpoint, body = self.inner, request_dict["body"]
        is_claude = operation.name in INVOKE and isinstance(body, bytes) and _CLAUDE.speaks(body)
        if is_claude or operation.name in CONVERSE:
            endpoint = copy(endpoint)
            endpoint._event_emitter = _Events(self.inner, self.binding, operation, request_dict)
        elif operation.name.startswith("InvokeModel"):
            self.binding.unprotected.warn("by boto3's invoke_model to other models than Claude", "Use converse.")
        return endpoint.make_request(operation, request_dict)


class _Events:
    """The client's events for one call. The exchange does the sending and the retrying; all else is botocore's."""

    def __init__(self, endpoint: Any, binding: Binding, operation: Any, request_dict: Json) -> None:
        self._endpoint, self._binding, self._operation, self._request_dict = endpoint, binding, operation, request_dict

    def emit(self, event: str, **details: Any) -> Any:
        if event.startswith("before-send."):  # the client's own handlers hear of each of our attempts instead
            return [(None, self._exchange(details["request"]))]
        return [] if event.startswith("needs-retry.") else self._endpoint._event_emitter.emit(event, **details)

    def _exchange(self, request: Any) -> Any:
        headers = {name.lower(): _text(value) for name, value in request.headers.items()}
        # As they were before the client's handlers, which rewrite each of our attempts too.
        url, body = self._request_dict["url"], self._request_dict["body"]
        asked = ClientRequest(
            format=_CONVERSE if self._operation.name in CONVERSE else _CLAUDE,
            url=url,
            headers=without(headers, "content-length", TENANT_HEADER),
            body=body.encode() if isinstance(body, str) else body,
            tenant=headers.get(TENANT_HEADER) or self._binding.tenant_now(),
            read_timeout_s=self._read_timeout_s(),
        )
        call = BotoCall(self._endpoint, self._operation, self._request_dict, asked, [request])
        driver = Driver(partial(BotoLink, call))
        outputs = driver.outputs(self._binding.exchange(asked))
        try:
            respond = next(outputs)
        except LinkError as error:
            _give_up(error, request)
        assert isinstance(respond, Respond)
        if respond.body is not None:
            outputs.close()
        raw = _Stream(outputs, driver) if respond.body is None else _Whole(respond.body)
        return AWSResponse(request.url, respond.status, dict(respond.headers), raw)

    def _read_timeout_s(self) -> float:
        context = self._request_dict["context"]
        return float(context.get("read_timeout") or context["client_config"].read_timeout or "inf")


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _give_up(error: LinkError, request: Any) -> NoReturn:
    if isinstance(cause := error.__cause__, BotoCoreError):
        raise cause from cause.__cause__
    kind = ReadTimeoutError if error.timed_out else ConnectionClosedError
    raise kind(endpoint_url=request.url, error=error) from error


class _Stream(SyncEvents):
    def stream(self) -> Iterator[bytes]:
        return iter(self)


class _Whole(BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.getvalue()
