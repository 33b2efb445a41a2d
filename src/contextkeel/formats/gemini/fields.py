"""Google's APIs take each field in camelCase or snake_case, and one object in place of a list of them."""

import re
from functools import cache
from typing import Any

from contextkeel.formats.parts import objects
from contextkeel.jsonio import Json, without


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


def get(holder: Json, name: str) -> Any:
    value = holder.get(name)
    return holder.get(_snake(name)) if value is None else value


def section(holder: Json, name: str) -> Json:
    return value if isinstance(value := get(holder, name), dict) else {}


def listed(holder: Json, name: str) -> list[Json]:
    return [value] if isinstance(value := get(holder, name), dict) else objects(value)


def put(holder: Json, name: str, value: object) -> Json:
    """A copy, in the spelling that `holder` has."""
    return {**holder, _snake(name) if _snake(name) in holder else name: value}


def drop(holder: Json, *names: str) -> Json:
    return without(holder, *names, *map(_snake, names))


def only(holder: Json, *names: str) -> Json:
    return {name: value for name in names if (value := get(holder, name)) is not None}
