"""A request's tools: groups of declared functions, and those that Google runs itself."""

from collections.abc import Sequence

from contextkeel.formats.gemini.fields import drop, get, listed, put, section
from contextkeel.jsonio import Json

_DECLARATIONS = "functionDeclarations"


def functions(request: Json) -> list[Json]:
    return [function for group in listed(request, "tools") for function in listed(group, _DECLARATIONS)]


def hosted(request: Json) -> list[str]:
    """Their kinds, in lower case and without underscores."""
    groups = (drop(group, _DECLARATIONS) for group in listed(request, "tools"))
    return [name.replace("_", "").lower() for group in groups for name, tool in group.items() if tool is not None]


def with_functions(request: Json, before: Sequence[Json] = (), after: Sequence[Json] = ()) -> Json:
    """In a group that is there already, since Vertex refuses a second one."""
    groups = listed(request, "tools")
    at = max((n for n, group in enumerate(groups) if get(group, _DECLARATIONS)), default=len(groups))
    group = groups[at] if at < len(groups) else {}
    group = put(group, _DECLARATIONS, [*before, *listed(group, _DECLARATIONS), *after])
    return {**request, "tools": [*groups[:at], group, *groups[at + 1 :]]} if before or after else request


def calling(request: Json) -> Json:
    return section(section(request, "toolConfig"), "functionCallingConfig")


def mode(request: Json) -> str:
    given = calling(request).get("mode")
    names = {None: "AUTO", "MODE_UNSPECIFIED": "AUTO", 0: "AUTO", 1: "AUTO", 2: "ANY", 3: "NONE"}
    return names.get(given) or str(given).upper()


def out_of_use(request: Json) -> Json:
    """The functions stay, for the cache's sake. No mode stops Google's own tools, so those go."""
    declared, config = functions(request), section(request, "toolConfig")
    request = with_functions(drop(request, "tools", "toolConfig"), declared)
    if not declared:
        return request
    return {**request, "toolConfig": put(config, "functionCallingConfig", {"mode": "NONE"})}
