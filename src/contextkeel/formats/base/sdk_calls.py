"""How a durable run calls the format's official SDK."""

import inspect
from operator import attrgetter
from typing import Any, ClassVar

from contextkeel.formats.base.history import History
from contextkeel.jsonio import Json, loads


class SdkCalls(History):
    sdk_resource: ClassVar[str]  # where `create` is on the official client
    sdk_options: ClassVar[tuple[str, ...]] = ("timeout", "extra_headers", "extra_query")  # not part of the body

    def serves(self, client: object) -> bool:
        return hasattr(client, "post") and hasattr(client, self.sdk_resource.partition(".")[0])

    def is_async(self, client: Any) -> bool:
        return inspect.iscoroutinefunction(client.post)

    def sdk_arguments(self, request: Json) -> Json:
        """The body goes in `extra_body`, which spares the SDK a slow walk over the whole history."""
        return {"model": request["model"], self.history_field: [], "extra_body": request}

    def call(self, client: Any, request: Json, **sdk_options: Any) -> Any:
        """A reply, or an iterable of events if `request` asks for a stream. An async client's must be awaited."""
        resource, arguments = attrgetter(self.sdk_resource)(client), {**self.sdk_arguments(request), **sdk_options}
        if self.streams(request):
            return resource.create(**arguments, stream=True)
        return resource.with_raw_response.create(**arguments)

    def payload_from(self, answer: Any) -> Json:
        """A reply or an event from `call`, as it was on the wire."""
        is_whole = hasattr(answer, "http_response")
        payload: Json = loads(answer.http_response.content) if is_whole else answer.to_dict(mode="json", warnings=False)
        return payload

    def status_of(self, error: Exception) -> int | None:
        """The HTTP status behind one of the SDK's errors."""
        return getattr(error, "status_code", None)
