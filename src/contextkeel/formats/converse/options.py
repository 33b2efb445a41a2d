"""Converse's model, output cap and tools. A request is what boto3's `converse` takes, or the body that it sends."""

from collections.abc import Collection, Sequence

from contextkeel.formats.base.options import Options
from contextkeel.formats.converse.blocks import has_own_blocks
from contextkeel.formats.parts import objects, section, string
from contextkeel.formats.reply import count
from contextkeel.jsonio import Json, without

MODELS_OWN = "additionalModelRequestFields"
_OWN_FIELDS = frozenset({"modelId", "inferenceConfig", "toolConfig", "guardrailConfig", MODELS_OWN})
_THINKING = ("thinking", "reasoning_config")
_LEAST_THINKING_TOKENS = 1024


class ConverseOptions(Options):
    output_cap_fields, schema_fields = ("maxTokens",), ()
    harmless_tools = ("nova_grounding",)

    def looks_like(self, request: Json) -> bool:
        messages = request.get("messages")
        first = objects(messages[:1]) if isinstance(messages, list | tuple) and "model" not in request else []
        return any(map(has_own_blocks, first)) or ("contents" not in request and not _OWN_FIELDS.isdisjoint(request))

    def model(self, request: Json) -> str:
        return model if isinstance(model := request.get("modelId"), str) else super().model(request)

    def with_model(self, request: Json, model: str) -> Json:
        return {**request, "modelId": model}

    def output_cap(self, request: Json) -> int | None:
        return count(section(request, "inferenceConfig").get("maxTokens")) or None

    def with_output_cap(self, request: Json, cap: int) -> Json:
        return {**request, "inferenceConfig": {**section(request, "inferenceConfig"), "maxTokens": cap}}

    def with_lower_cap(self, request: Json, cap: int) -> Json:
        """The thinking budget has to stay below the cap."""
        request = self.with_output_cap(request, cap)
        if self.thinking_budget(request) < cap:
            return request
        if cap <= _LEAST_THINKING_TOKENS:
            return without_thinking(request)
        own, budget = request[MODELS_OWN], {"budget_tokens": max(_LEAST_THINKING_TOKENS, cap // 2)}
        return {**request, MODELS_OWN: own | {name: own[name] | budget for name in _THINKING if section(own, name)}}

    def thinking_budget(self, request: Json) -> int:
        own = section(request, MODELS_OWN)
        return max(count(section(own, name).get("budget_tokens")) for name in _THINKING)

    def schemas(self, request: Json, loaded: Collection[str] = ()) -> list[object]:
        return list(filter(None, [self.tools(request), section(request, "outputConfig").get("textFormat")]))

    def tools(self, request: Json) -> list[Json]:
        listed = [tool for tool in objects(section(request, "toolConfig").get("tools")) if "cachePoint" not in tool]
        return [*listed, *objects(section(request, MODELS_OWN).get("tools"))]

    def tool_names(self, request: Json) -> list[str]:
        return [string((t.get("toolSpec") or t.get("systemTool") or t).get("name")) for t in self.tools(request)]

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        described = {"description": description} if description else {}  # an empty one is refused
        return {"toolSpec": {"name": name, **described, "inputSchema": {"json": parameters}}}

    def with_tools(self, request: Json, schemas: Sequence[Json]) -> Json:
        config = section(request, "toolConfig")
        tools = [*schemas, *objects(config.get("tools"))]
        return {**request, "toolConfig": {**config, "tools": tools}} if tools else request

    def with_one_more_tool(self, request: Json, schema: Json) -> Json:
        config = section(request, "toolConfig")
        return {**request, "toolConfig": {**config, "tools": [*objects(config.get("tools")), schema]}}

    def is_free_to_call(self, request: Json) -> bool:
        is_free = "tool" not in section(section(request, "toolConfig"), "toolChoice")
        has_own = any("toolSpec" in tool for tool in self.tools(request))
        return is_free and has_own and self.wants_free_text(request) and not self.acts_on_server(request)

    def acts_on_server(self, request: Json) -> bool:
        hosted = [section(tool, "systemTool").get("name") for tool in self.tools(request) if "systemTool" in tool]
        return any(name not in self.harmless_tools for name in hosted)

    def usage_is_comparable(self, request: Json) -> bool:
        """Hosted tools and a stored prompt add input that we never see."""
        is_edited = section(request, MODELS_OWN).get("context_management") or ":prompt/" in self.model(request)
        return not is_edited and all("toolSpec" in tool for tool in self.tools(request))

    def wants_free_text(self, request: Json) -> bool:
        models_own = section(section(request, MODELS_OWN), "output_config").get("format")
        return not (section(request, "outputConfig").get("textFormat") or models_own)

    def may_answer_with_nothing(self, request: Json) -> bool:
        return bool(section(request, "inferenceConfig").get("stopSequences"))


def without_in(request: Json, name: str, *fields: str) -> Json:
    """`request` without these fields of its section `name`, and without the section if nothing else is in it."""
    if section(request, name).keys().isdisjoint(fields):
        return request
    return {**request, name: kept} if (kept := without(request[name], *fields)) else without(request, name)


def without_thinking(request: Json) -> Json:
    return without_in(request, MODELS_OWN, *_THINKING)
