"""Functions as tools, and what a run may do with each."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from contextkeel.errors import SettingsError
from contextkeel.formats import unlabelled
from contextkeel.jsonio import Json
from contextkeel.runs.arguments import Function, arguments_of, fixed_arguments, layers_of
from contextkeel.runs.errors import ToolError

F = TypeVar("F", bound=Function)


class Marks(TypedDict, total=False):
    idempotent: bool
    parallel: bool
    check: Function | None
    needs_approval: bool | Function
    name: str | None
    description: str | None
    schema: Json | None


_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("idempotent", "parallel"), (bool, "True or False")),
    **dict.fromkeys(("name", "description"), (str | None, "text")),
    "check": ((Callable, type(None)), "a function"),
    "needs_approval": ((bool, Callable), "True, False or a function"),
    "schema": (dict | None, "a dict"),
}


@overload
def tool(function: F, /, **marks: Unpack[Marks]) -> F: ...
@overload
def tool(**marks: Unpack[Marks]) -> Callable[[F], F]: ...
def tool(function: Function | None = None, /, **marks: Unpack[Marks]) -> Any:
    """Say what a run may do with this tool.

    After an interruption, an `idempotent` tool is run again. A `check` takes the tool's arguments, and gives the result
    if the call took effect, or `None` if it did not. With neither, the run pauses. Idempotent calls that follow one
    another run side by side, unless `parallel` is false.

    `needs_approval` is true, or a function of some of the arguments. `name`, `description` and a JSON `schema` stand in
    for the function's name, docstring and type hints.
    """
    if function is None:
        return functools.partial(tool, **marks)
    for name, value in marks.items():
        if name not in _KINDS:
            raise SettingsError(f"@tool takes {', '.join(_KINDS)}, not {name}.")
        if not isinstance(value, _KINDS[name][0]):
            raise SettingsError(f"A tool's {name} must be {_KINDS[name][1]}, not a {type(value).__name__}.")
    marked = _copy_of(function)
    vars(marked)["contextkeel_tool"] = {**_marks_of(function), **marks}
    return marked


def _marks_of(function: Function) -> Marks:
    """Those of every layer count, or wrapping a tool would drop its need of approval."""
    marks = Marks()
    for layer in layers_of(function):
        for holder in (type(layer).__call__, layer):
            marks.update(getattr(holder, "contextkeel_tool", Marks()))
    return marks


def _copy_of(function: Function) -> Function:
    async def call_async(*arguments: Any, **named: Any) -> Any:
        return await function(*arguments, **named)

    def call(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named)

    call.__name__ = call_async.__name__ = _name_of(function)
    call.__doc__ = call_async.__doc__ = None
    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


def _name_of(function: Function) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


class Tool:
    def __init__(self, function: Function) -> None:
        if not callable(function):
            hint = " Give a schema as tool(function, schema=...)." * isinstance(function, dict)
            raise SettingsError(f"A tool must be a function, not a {type(function).__name__}.{hint}")
        plain, marks = next(layers_of(function)), _marks_of(function)
        name, description, schema = unlabelled.tool_in(marks.get("schema"))
        self.function = function
        self.name = marks.get("name") or name or _name_of(function)
        self.description = marks.get("description") or description or inspect.getdoc(plain) or ""
        self.idempotent = marks.get("idempotent", False)
        self.parallel = self.idempotent and marks.get("parallel", True)
        self.check = marks.get("check")
        if marks.get("parallel") and not self.idempotent:
            raise SettingsError(f"The tool {self.name} can run in parallel only if it is idempotent.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise SettingsError(
                f"Providers refuse the tool name {self.name!r}. Give it one of up to 64 ASCII letters, digits, "
                "_ and -, with @tool(name=...)."
            )
        try:
            if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
                raise TypeError("it must return its result, not yield it")
            self._arguments = arguments_of(function, schema)
        except Exception as error:
            raise SettingsError(f"The tool {self.name} has no JSON schema: {error}") from error
        self.parameters = self._arguments.schema
        rule = marks.get("needs_approval", False)
        self.needs_approval = rule if isinstance(rule, bool) else self._given_what_it_names(rule, function)

    def bind(self, arguments: object) -> Json:
        """The model's arguments as the function takes them."""
        if not isinstance(arguments, dict):
            raise ToolError(f"The arguments of {self.name} must be a JSON object.")
        try:
            return self._arguments.bind(arguments)
        except ValueError as error:
            raise ToolError(f"Bad arguments for {self.name}. {error}") from None

    def _given_what_it_names(self, rule: Function, function: Function) -> Function:
        parameters, fixed = inspect.signature(rule).parameters.values(), fixed_arguments(function)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        names = {each.name for each in parameters}
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        required = {each.name for each in named if each.default is each.empty}
        if unknown := required - {*self._arguments.names, *fixed}:
            raise SettingsError(
                f"needs_approval of the tool {self.name} takes {min(unknown)!r}, which is none of the tool's arguments."
            )
        return lambda **given: rule(**{k: v for k, v in {**given, **fixed}.items() if takes_all or k in names})


def tools_by_name(functions: Iterable[Function]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in map(Tool, functions):
        if tools.setdefault(each.name, each) is not each:
            raise SettingsError(f"Two tools are named {each.name}. Rename one with @tool(name=...).")
    return tools
