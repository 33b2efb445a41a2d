"""A tool's parameters as a JSON schema, and the model's arguments checked against them.

`bind` raises a `ValueError` whose message is for the model.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakKeyDictionary

from contextkeel.jsonio import Json, without

if TYPE_CHECKING:
    from pydantic import ValidationError

Function = Callable[..., Any]


class HintedArguments:
    def __init__(self, function: Function) -> None:
        from pydantic import ConfigDict, create_model

        parameters = _open_parameters(function)
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters) and not fixed_arguments(function)
        # Numbered fields with aliases, since a parameter may be named like one of pydantic's own attributes.
        fields: Json = {f"field_{index}": _field(each) for index, each in enumerate(named)}
        self._model = create_model(
            "Arguments", __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields
        )
        self.schema, self.names = self._model.model_json_schema(), [each.name for each in named]
        for part in (self.schema, *self.schema["properties"].values()):
            part.pop("title", None)

    def bind(self, arguments: Json) -> Json:
        """As the function's own types, with its defaults."""
        from pydantic import ValidationError

        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None
        named = {name: getattr(values, f"field_{index}") for index, name in enumerate(self.names)}
        for name, value in named.items():
            if isinstance(arguments.get(name), bool) and type(value) in (int, float):  # true is not invoice 1
                raise ValueError(f"{name}: Input should be a number")
        return {**(values.model_extra or {}), **named}


class SchemaArguments:
    def __init__(self, function: Function, schema: Json) -> None:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        kind = validators.validator_for(schema, Draft202012Validator)
        if problem := next(kind(kind.META_SCHEMA).iter_errors(schema), None):
            raise TypeError(f"{problem.json_path}: {problem.message}")
        self.schema = {"type": "object", "properties": {}, **schema}
        if self.schema["type"] != "object":
            raise TypeError("its type must be object")
        self._signature, self._fixed = inspect.signature(function), fixed_arguments(function)
        self.schema = without_parameters(self.schema, self._fixed)
        lenient = validators.extend(kind, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        self._validator = lenient(self.schema, registry=Registry())  # which fetches no URL that a $ref names
        self.names = list(self.schema["properties"])
        self._signature.bind_partial(**dict.fromkeys(self.names))

    def bind(self, arguments: Json) -> Json:
        from referencing.exceptions import Unresolvable

        try:
            errors = islice(self._validator.iter_errors(arguments), 10)
            problems = [f"{each.json_path}: {each.message[:300]}" for each in errors]
            problems += [f"{name}: Extra inputs are not permitted" for name in arguments.keys() & self._fixed]
            if problems:
                raise ValueError("; ".join(problems))
            self._signature.bind(**arguments)
        except (TypeError, Unresolvable) as error:
            raise ValueError(str(error)) from None
        return arguments


_known: WeakKeyDictionary[Function, HintedArguments | SchemaArguments] = WeakKeyDictionary()


def arguments_of(function: Function, schema: Json | None) -> HintedArguments | SchemaArguments:
    """Remembered, since this takes longer than the rest of opening a run, which a chat does at every turn."""
    remembers = inspect.isfunction(function)
    if remembers and function in _known:
        return _known[function]
    arguments = HintedArguments(function) if schema is None else SchemaArguments(function, schema)
    return _known.setdefault(function, arguments) if remembers else arguments


def without_parameters(schema: Json, names: Collection[str]) -> Json:
    shorter = {**schema, "properties": without(schema.get("properties", {}), *names)}
    if "required" in schema:
        shorter["required"] = [name for name in schema["required"] if name not in names]
    return shorter if names else schema


def _pattern(validator: Any, pattern: str, value: object, schema: Json) -> Iterator[Any]:
    """A schema's patterns are JavaScript's. One that Python cannot read is left to the tool."""
    from jsonschema import ValidationError

    with suppress(re.error):
        if isinstance(value, str) and not re.search(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


def problems_in(error: "ValidationError") -> str:
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in error.errors())


def layers_of(function: Function) -> Iterator[Function]:
    """The function and all that it calls through decorators and `partial`, the innermost first."""
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    if inner is not None:
        yield from layers_of(inner)
    yield function


def fixed_arguments(function: Function) -> Json:
    partials = (layer for layer in layers_of(function) if isinstance(layer, functools.partial))
    return {name: value for each in partials for name, value in each.keywords.items()}


def _open_parameters(function: Function) -> list[inspect.Parameter]:
    """What `functools.partial` has fixed is not the model's to see or change."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return [each for each in parameters if each.name not in fixed_arguments(function)]


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    from pydantic import Field

    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise TypeError(f"its parameter {parameter.name} is positional only")
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, Field(alias=parameter.name)], default
