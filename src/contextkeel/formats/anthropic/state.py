"""State that Anthropic keeps in the history, and that has to outlive every cut.

That is the provider's own compaction, tools that a search loaded, tools added or removed, and the output settings.
"""

from collections.abc import Iterator

from contextkeel.formats.parts import objects, string, unmarked
from contextkeel.jsonio import Json

_CHANGES = ("tool_addition", "tool_removal")
_OPENING = {"role": "user", "content": "(The conversation so far follows.)"}
_LOADED = {"type": "text", "text": "(These tools stay loaded.)"}


def compaction_in(message: Json) -> Json | None:
    """One without content has failed, and counts for nothing."""
    found = [block for block in _blocks(message) if block.get("type") == "compaction"]
    return next((block for block in reversed(found) if block.get("content") or block.get("encrypted_content")), None)


def loaded_by(block: Json) -> list[str]:
    """The tools that the result of a search names, be it the client's or the provider's."""
    content = block.get("content")
    references = objects(content.get("tool_references") if isinstance(content, dict) else content)
    return [string(each.get("tool_name")) for each in references if each.get("type") == "tool_reference"]


def changes_in(message: Json) -> list[Json]:
    """Its own, and those that a compaction block sums up."""
    blocks = [each for block in _blocks(message) for each in (block, *objects(block.get("tool_changes")))]
    return [block for block in blocks if block.get("type") in _CHANGES]


def definitions_in(message: Json) -> list[Json]:
    tools = objects([change.get("tool") for change in changes_in(message)])
    return objects([tool.get("definition") for tool in tools])


def carried_over(messages: list[Json], opens_history: bool) -> list[Json]:
    """A short, valid history with the same state. It is ready for a user's message, and for `in_legal_order`."""
    at = max((index for index, message in enumerate(messages) if compaction_in(message)), default=None)
    history: list[Json] = []
    if at is not None:
        # A signed block must stay first. Before any other, the provider ignores what we put there.
        history += [] if opens_history and not at else [_OPENING]
        history.append({"role": messages[at]["role"], "content": [unmarked(compaction_in(messages[at]))]})
    if searches := list(_searches(messages)):
        history += [_OPENING, *searches]
    summed_up = at is not None and (compaction_in(messages[at]) or {}).get("tool_changes") is not None
    later = messages[at + 1 :] if at is not None and summed_up else messages
    changes = [unmarked(change) for message in later for change in changes_in(message)]
    config = {name: value for message in messages for name, value in (message.get("output_config") or {}).items()}
    if changes or config:
        history.append({"role": "system", "content": changes, **({"output_config": config} if config else {})})
    return history


def in_legal_order(history: list[Json]) -> list[Json]:
    """A system message may only end a user's turn, so it moves behind any user's message that follows it."""
    ordered, waiting = list[Json](), list[Json]()
    for message in history:
        if message.get("role") == "system":
            waiting.append(message)
        elif message.get("role") == "user":
            ordered.append(message)
        else:
            ordered += [*waiting, message]
            waiting = []
    return ordered + waiting


def _searches(messages: list[Json]) -> Iterator[Json]:
    calls, loaded = dict[object, Json](), set[str]()
    asked, answered, hosted = list[Json](), list[Json](), list[Json]()
    for block in (block for message in messages for block in _blocks(message)):
        if "input" in block:
            calls[block.get("id")] = block
        elif not loaded.issuperset(names := loaded_by(block)) and (call := calls.get(block.get("tool_use_id"))):
            loaded.update(names)
            if block["type"] == "tool_result":
                references = [each for each in objects(block["content"]) if each.get("type") == "tool_reference"]
                asked.append(unmarked(call))
                answered.append(unmarked({**block, "content": references}))
            else:
                hosted += unmarked(call), unmarked(block)
    if asked:
        yield from ({"role": "assistant", "content": asked}, {"role": "user", "content": answered})
    if loaded:  # this ends the tool round, which would otherwise have to begin with signed thinking
        yield {"role": "assistant", "content": [*hosted, _LOADED]}


def _blocks(message: Json) -> list[Json]:
    return objects(message.get("content"))
