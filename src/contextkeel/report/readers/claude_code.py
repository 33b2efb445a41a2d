"""Claude Code's transcripts. Rows form a tree by `parentUuid`, and each block of a reply has a row of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256

from contextkeel.formats import FORMATS
from contextkeel.formats.parts import objects, parts_of
from contextkeel.jsonio import Json, dumps
from contextkeel.report.log import Caveats, Log, LoggedTurn, named
from contextkeel.report.readers.calls import UNKNOWN_ROW
from contextkeel.report.readers.fields import Row, mapping, seconds, text, usage_of

_NO_MODEL = "<synthetic>"  # of the messages that the program writes in the assistant's name


def recognises(row: Json) -> bool:
    is_message = row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)
    return is_message or ("type" in row and not {"parentUuid", "leafUuid"}.isdisjoint(row))


@dataclass(eq=False, kw_only=True)
class _Node:
    """A row, or all the rows of one reply."""

    row: Json
    place: str
    parent: "_Node | None"
    role: str
    blocks: list[Json]
    setting: Json  # the system prompt and tools, which newer versions keep
    turn: LoggedTurn | None = None
    results: dict[str, Json] = field(default_factory=dict)  # of a reply's calls, which may stand on several branches
    newest_child: "_Node | None" = None
    kept: list["_Node"] = field(default_factory=list)  # what a compaction left in place after this summary

    @property
    def identity(self) -> bytes:
        """The same in the copy that a resumed or forked session holds."""
        marks = [
            mapping(self.row.get("message")).get("id"),
            self.row.get("requestId"),
            self.row.get("timestamp"),
            self.blocks,
        ]
        return sha256(dumps(marks)).digest()


class _Tree:
    def __init__(self, caveats: Caveats) -> None:
        self._caveats = caveats
        self.nodes: list[_Node] = []
        self._by_uuid, self._replies, self._callers = dict[str, _Node](), dict[object, _Node](), dict[str, _Node]()
        self._setting: Json = {}
        self._kept_by_anchor, self._kept_uuids = dict[str, list[_Node]](), set[str]()

    def add(self, place: str, row: Json) -> None:
        if row.get("type") == "api-request-shape":
            self._setting = {
                name: value for name, value in mapping(row.get("shape")).items() if name in ("system", "tools")
            }
        uuid, message = text(row, "uuid"), mapping(row.get("message"))
        if uuid in self._by_uuid or not (uuid or recognises(row)):
            return
        role, blocks = _said(row)
        if "role" in message and row.get("type") not in ("user", "assistant"):
            self._caveats.add(UNKNOWN_ROW, place)
        key = text(message, "id"), text(row, "requestId", "requestRef"), bool(row.get("isSidechain"))
        node = self._replies.get(key) if role == "assistant" and text(message, "id") else None
        usage, before = usage_of(message.get("usage")), node and node.turn and node.turn.usage
        if node is None or (usage and before and usage.input != before.input):  # some gateways repeat their ids
            node = self._new_node(place, row, role)
        self._by_uuid[uuid or place] = node
        if role == "assistant":
            self._replies[key] = node
            self._callers.update((text(block, "id"), node) for block in blocks if block.get("type") == "tool_use")
            if text(message, "model") != _NO_MODEL and uuid not in self._kept_uuids:
                turn = node.turn or LoggedTurn(0, None, seconds(row.get("timestamp")), text(message, "model"))
                node.turn = turn._replace(usage=usage or turn.usage)  # the last row's is final
        for block in blocks:
            if block.get("type") == "tool_result" and (caller := self._callers.get(text(block, "tool_use_id"))):
                caller.results.setdefault(block["tool_use_id"], block)
            elif role != "assistant" or block not in node.blocks:
                node.blocks.append(block)
        if row.get("subtype") == "compact_boundary":
            self._note_compaction(mapping(row.get("compactMetadata")))

    def _new_node(self, place: str, row: Json, role: str) -> _Node:
        parent = self._by_uuid.get(text(row, "parentUuid"))
        if "parentUuid" not in row or (row["parentUuid"] and not parent):
            same_chain = (n for n in reversed(self.nodes) if n.row.get("isSidechain") == row.get("isSidechain"))
            parent = next(same_chain, None)
            if row.get("parentUuid"):
                self._caveats.add(
                    "Rows whose parent is not before them in the file, so that history may be missing", place
                )
        kept = self._kept_by_anchor.get(text(row, "uuid"), [])
        node = _Node(row=row, place=place, parent=parent, role=role, blocks=[], setting=self._setting, kept=kept)
        if parent and row.get("type") != "progress":
            parent.newest_child = node
        self.nodes.append(node)
        return node

    def _note_compaction(self, about: Json) -> None:
        segment = mapping(about.get("preservedSegment"))
        head, tail = (self._by_uuid.get(text(segment, name)) for name in ("headUuid", "tailUuid"))
        if head in (path := _path_to(tail)) and head:
            self._kept_by_anchor[text(segment, "anchorUuid")] = path[path.index(head) :]
        uuids = mapping(about.get("preservedMessages")).get("uuids")
        self._kept_uuids.update(map(str, uuids if isinstance(uuids, list) else ()))


def read(name: str, rows: Iterable[Row], counted: set[bytes], caveats: Caveats) -> Iterator[Log]:
    """A conversation for each branch, sub-agent and stretch between compactions. Each reply is a turn of one."""
    tree, found = _Tree(caveats), list[tuple[int, str, Log]]()
    for place, row in rows:
        with named(place):
            tree.add(place, mapping(row))
    for node in tree.nodes:
        if node.row.get("subtype") == "compact_boundary" and node.identity not in counted:
            counted.add(node.identity)
            caveats.add("Compactions by Claude Code, whose own requests are not in the transcript", node.place)
    waiting = {node for node in tree.nodes if node.turn and node.identity not in counted}
    counted.update(node.identity for node in waiting)
    for number, node in reversed(list(enumerate(tree.nodes))):
        if node in waiting:
            path = _path_to(_end_after(node))
            is_branch = any(each.turn and each not in waiting for each in path)
            found.append((number, _kind(path, is_branch), _log(name, path, waiting, node)))
    if not any(node.turn for node in tree.nodes):
        caveats.add("Transcripts in which no model has answered", name)
    for part, (_, kind, log) in enumerate(reversed(found), 1):
        yield replace(log, name=f"{name}, part {part}{kind}") if found[1:] else log


def _said(row: Json) -> tuple[str, list[Json]]:
    if row.get("type") == "attachment":
        blocks = [block for each in objects(row.get("rendered")) for block in parts_of(each.get("content"))]
        return "system" if row.get("renderedRole") == "system" else "user", blocks
    if row.get("type") in ("user", "assistant") and not row.get("isApiErrorMessage"):
        return row["type"], parts_of(mapping(row.get("message")).get("content"))
    return "", []


def _path_to(node: _Node | None) -> list[_Node]:
    path = []
    while node:
        path.append(node)
        node = node.parent
    return path[::-1]


def _end_after(node: _Node) -> _Node:
    while node.newest_child and not node.newest_child.turn:
        node = node.newest_child
    return node


def _kind(path: list[_Node], is_branch: bool) -> str:
    if path[-1].row.get("isSidechain"):
        return " (a sub-agent)"
    if is_branch:
        return " (a branch)"
    return " (after a compaction)" if path[0].row.get("subtype") == "compact_boundary" else ""


def _log(name: str, path: list[_Node], waiting: set[_Node], last: _Node) -> Log:
    messages, turns = list[Json](), list[LoggedTurn]()

    def say(role: str, blocks: list[Json]) -> None:
        if messages and role == messages[-1]["role"] != "assistant":
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": list(blocks)})

    on_path = set(path)
    for node in dict.fromkeys(each for step in path for each in (step, *step.kept)):
        if node.turn and node in waiting and node in on_path:
            waiting.remove(node)
            turns.append(node.turn._replace(sent=len(messages)))
        say(node.role, node.blocks)
        say("user", list(node.results.values()))
    request = {"model": turns[-1].model, **last.setting, "messages": messages}
    return Log(name=name, request=request, format=FORMATS["anthropic"], logged=tuple(turns), has_only_logged_turns=True)
