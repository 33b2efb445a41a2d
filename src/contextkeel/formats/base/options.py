"""All that a request holds beside its history: the model, the output cap and the tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

from contextkeel.formats import parts
from contextkeel.jsonio import Json

_FOUND_BY_A_SEARCH = 5


class Options(ABC):
    output_cap_fields: ClassVar[tuple[str, ...]]
    schema_fields: ClassVar[tuple[str, ...]]
    drops_input: ClassVar[bool] = False  # its servers cut what is too long without a word, unless they are told not to
    harmless_tools: ClassVar[tuple[str, ...]] = ()  # prefixes of the types that the client runs, or that change nothing
    client_tools: ClassVar[tuple[str, ...]] = ("function", "custom")

    def looks_like(self, request: Json) -> bool:
        """Whether the body shows itself to be of this format, and of no other."""
        return False

    def model(self, request: Json) -> str:
        return model if isinstance(model := request.get("model"), str) else ""

    def with_model(self, request: Json, model: str) -> Json:
        return {**request, "model": model}

    def streams(self, request: Json) -> bool:
        return bool(request.get("stream"))

    def streamed(self, request: Json, *, with_usage: bool = True) -> Json:
        """One of our own requests, asking for a stream."""
        return {**request, "stream": True}

    def output_cap(self, request: Json) -> int | None:
        return next((cap for name in self.output_cap_fields if type(cap := request.get(name)) is int and cap > 0), None)

    def with_output_cap(self, request: Json, cap: int) -> Json:
        present = [name for name in self.output_cap_fields if request.get(name) is not None]
        return {**request, **dict.fromkeys(present or self.output_cap_fields[:1], cap)}

    def with_lower_cap(self, request: Json, cap: int) -> Json:
        return self.with_output_cap(request, cap)

    def window_asked(self, request: Json) -> int | None:
        """The window that the server is to give this request."""
        return None

    def without_dropping(self, request: Json) -> Json:
        """`request`, telling a server that `drops_input` to refuse it instead."""
        return request

    def thinking_budget(self, request: Json) -> int:
        """Tokens of the output cap that the request sets aside for reasoning."""
        return 0

    def schemas(self, request: Json, loaded: Collection[str] = ()) -> list[object]:
        """The response format, and the tool definitions that are likely to be in the prompt."""
        return [_in_prompt(request[name], loaded) for name in self.schema_fields if request.get(name)]

    def tools(self, request: Json) -> list[Json]:
        """Every tool that is defined, in the history too."""
        return parts.objects(request.get("tools"))

    def tool_names(self, request: Json) -> list[str]:
        tools = [*self.tools(request), *parts.objects(request.get("functions"))]
        tools += [member for tool in tools for member in parts.objects(tool.get("tools"))]
        return [parts.string((tool.get("function") or tool.get("custom") or tool).get("name")) for tool in tools]

    @abstractmethod
    def tool_schema(self, name: str, description: str, parameters: Json) -> Json: ...

    def with_tools(self, request: Json, schemas: Sequence[Json]) -> Json:
        """`request` with these from `tool_schema`, before its own."""
        return {**request, "tools": [*schemas, *(request.get("tools") or ())]}

    def is_free_to_call(self, request: Json) -> bool:
        """Whether the model may choose among tools, and one more of ours would do no harm."""
        choice = request.get("tool_choice") or "auto"
        is_free = (choice.get("type") if isinstance(choice, dict) else choice) in ("auto", "required", "any")
        is_plain = self.can_be_joined(request) and self.wants_free_text(request) and not request.get("functions")
        has_own = any(tool.get("name") or tool.get("function") or tool.get("custom") for tool in self.tools(request))
        return (
            is_free
            and is_plain
            and has_own
            and not (self.acts_on_server(request) or self.history_is_on_server(request))
        )

    def with_one_more_tool(self, request: Json, schema: Json) -> Json:
        return {**request, "tools": [*(request.get("tools") or ()), schema]}

    def acts_on_server(self, request: Json) -> bool:
        """Whether sending `request` twice could do something twice."""
        return any(not parts.tool_type(tool).startswith(self.harmless_tools) for tool in self.tools(request))

    def usage_is_comparable(self, request: Json) -> bool:
        """Whether the reported input is what was sent, with nothing added or removed on purpose."""
        kinds = set(map(parts.tool_type, parts.objects(request.get("tools"))))
        on_server = request.get("context_management") or self.history_is_on_server(request)
        return not (on_server or kinds - {"function", "custom"})

    def can_be_joined(self, request: Json) -> bool:
        return True

    def wants_free_text(self, request: Json) -> bool:
        """False where a response format would make a continuation start a new document."""
        return True

    def rechained(self, request: Json, new_id_of: Callable[[str], str | None]) -> Json:
        """`request`, going on from another stored reply if the one that it names has a new id."""
        return request

    def may_answer_with_nothing(self, request: Json) -> bool:
        """A stop sequence may come first, and a model that is forbidden the tool it wants may fall silent."""
        is_forbidden = request.get("tool_choice") in ("none", {"type": "none"})
        return is_forbidden or bool(request.get("stop") or request.get("stop_sequences"))

    def history_is_on_server(self, request: Json) -> bool:
        return False


def _in_prompt(schema: object, loaded: Collection[str]) -> object:
    """A deferred tool costs nothing until a search finds it, so only a few more count. A namespace holds more tools."""
    if not isinstance(schema, list):
        return schema
    tools, waiting = list[Json](), list[Json]()
    for tool in parts.objects(schema):
        (waiting if tool.get("defer_loading") and parts.string(tool.get("name")) not in loaded else tools).append(tool)
    tools += waiting[:_FOUND_BY_A_SEARCH]
    return [{**tool, "tools": _in_prompt(tool["tools"], loaded)} if "tools" in tool else tool for tool in tools]
