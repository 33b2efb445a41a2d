"""Reads the sizes that an error states. Each number gets its role from the words around it."""

import re
from collections import defaultdict
from dataclasses import dataclass

OUTPUT_CAP = (
    r"max_gen_len|max[_ ]?(?:new|output|completion|generated)?[_ ]?token(?:s|_?count)"
    r"(?!\sof\s\d{1,12}\sexceeded(?!\s\w))"  # a maximum that was itself exceeded is the window
)

_NUMBER = re.compile(
    r"(?<![a-z\d_.\-/])(\d{1,12})(k|m(?= token)|)(?![a-z\d_]|[.\-]\d)|(?<![a-z\d_.\-/])(\d{1,12})(?=tokens?)"
)
_COMPARISON = re.compile(r"(?<!\d)(\d{1,12})(?: tokens)?(?: ?\+ ?(\d{1,12}))?(?: tokens)? ?>=? ?(\d{1,12})(?!\d)")
_SUBTRACTION = re.compile(r"(?<!\d)(\d{1,12}) > (\d{1,12}) - (\d{1,12})(?!\d)")
_RANGE = re.compile(r"(?:[\[(] ?[012] ?, ?|between [012] and |from [012] to )(\d{2,12})(?!\d)")
_OPEN_RANGE = re.compile(r"to (\d{2,12}) \(exclusive\)")
_FRACTION = re.compile(r"[ (](\d{3,12}) ?(?:/|vs\.?) ?(\d{3,12})(?![\d/])")
_CLAUSE_END = re.compile(r"\.(?!\d)|[,;|，。；] ?|: (?=[a-z])|\b(?:but|however|while|whereas|and)\b|但")
_BOTH_TOGETHER = re.compile(r"(?:input|prompt) (?:and|plus|\+) (?:max\w{0,4} )?(?:output|completion) tokens")
_TRAILING_CODE = re.compile(r"\((\d{4})\)(?= \||$)")

_ROLE_BY_WORDS_AFTER = {
    "other": r" ?(?:bytes|[kmg]i?b\b|char|images|seconds|ms\b|draft|字符|字节|%)",
    "output": r"(?:[ -]tokens?)? (?:(?:in|for|of) (?:the )?(?:completion|output)"
    rf"|(?:output|completion|reply) (?:tok|budget)|{OUTPUT_CAP})",
    "part": r"(?: tokens)? (?:in|from|of) (?:the |your )?(?:messages?|functions?|tools?|prompt|input|\w+ input)",
    "used": r"(?: tokens)? (?:were |was )?(?:used|provided|given|sent|received)(?![: ]{1,2}\d)",
    "limit": r" exceeded(?! \w)|(?:[ -]tokens?)? (?:maximum|max\b"
    r"|(?:limit|allowed|window|context (?:window|length|limit))(?! is|:| of))",
}
_ROLE_BY_WORDS_BEFORE = {
    "other": r"(?:\bby|bound for|code|status|errno|error|http|value|number|index|line|column"
    r"|(?<!request )(?<!you )\bused|超出了?)\W{0,3}$",
    "output": rf"(?:{OUTPUT_CAP}|output tokens|completion tokens)(?: is| of)?\W{{0,3}}$",
    "used": r"(?:got|needs|given|received|contains?|has|resulted in|passed|sent"
    r"|包含|actual|current|n_keep|(?<!max_)prompt_tokens)\W{0,3}$",
    "limit": r"max|limit|above|context[ _](?:length|size)|window|n_ctx|allowed|at most|up to|<=|or equal"
    r"|(?:less|more|longer|greater) than|exceed|supports?|capacity|fit in|大于|窗口|最大|最多|上限|限制|超过|超出",
    "total": r"requested|total",
    "input": r"input|prompt|message|request|length|token|keep|输入|当前|实际|请求|长度",
}
_AFTER = {role: re.compile(words) for role, words in _ROLE_BY_WORDS_AFTER.items()}
_BEFORE = {role: re.compile(words) for role, words in _ROLE_BY_WORDS_BEFORE.items()}
_INPUT_UNIT = re.compile(r" (?:inputs?|prompt) tokens")
_BYTES = re.compile(r"(?<![\d.])(\d{1,12}(?:\.\d{1,3})?) ?(bytes|[kmg]i?b)\b")
_WHOLE_NUMBER = r"(?<![a-z\d.$¥￥])(\d{1,9})(?![a-z\d]|\.\d| ?(?:credits|元))"
_MOST = re.compile(
    r"(?:max|limit|at most|up to|only|more than|exceed|or equal|allow|<=|>|最[多大]|上限|限制|超[过出]|[仅只]支持)"
    rf"(?:(?!got|found|received|but|code|当前)[^\d|]){{0,50}}{_WHOLE_NUMBER}"
    rf"|{_WHOLE_NUMBER}(?: [a-z]{{1,12}}){{0,2}} (?:allowed|permitted|max)"
)
_AFFORDABLE = re.compile(
    r"(?:afford|enough for|covers?|pays? for|allows?|at most|(?:reduce|lower|set) [^\d|]{1,30} to"
    r"|最多|[仅只][够能可]|[降调][低整]?[至到为])"
    rf"(?:(?!request|but)[^\d|,.]){{0,30}}{_WHOLE_NUMBER}"
)
_MULTIPLES = {"b": 1, "k": 1000, "m": 1000**2, "g": 1000**3}


@dataclass(frozen=True, slots=True)
class Sizes:
    limit: int | None = None
    used: int | None = None
    output: int | None = None


def token_sizes(text: str) -> Sizes:
    if subtracted := _SUBTRACTION.search(text):
        return Sizes(int(subtracted[2]), int(subtracted[3]), int(subtracted[1]))
    if compared := _COMPARISON.search(text):
        used, output, limit = (int(number) if number else None for number in compared.groups())
        return Sizes(limit, used, output)
    if (fraction := _FRACTION.search(text)) and int(fraction[1]) > int(fraction[2]):
        return Sizes(int(fraction[2]), int(fraction[1]))
    roles = _numbers_by_role(text)
    if allowed := _RANGE.search(text):
        return Sizes(int(allowed[1]), next(iter(roles["used"]), None))
    output = next(iter(roles["output"]), None)
    limits = [number for number in roles["limit"] if number >= 16]
    used = _input_size(roles, output)
    if used is None and len(set(limits)) == 2 and output is None:  # "over the limit (9000 tokens, 8192 at most)"
        return Sizes(min(limits), max(limits))
    return Sizes(next(iter(limits), None), used, output)


def _input_size(roles: dict[str, list[int]], output: int | None) -> int | None:
    if roles["part"]:
        return sum(dict.fromkeys(roles["part"]))
    if stated := roles["used"] + roles["input"]:
        return stated[0]
    return roles["total"][0] - (output or 0) if roles["total"] else None


def _numbers_by_role(text: str) -> dict[str, list[int]]:
    if "token" not in text:  # a window is a round number; a vendor's error code is not
        text = _TRAILING_CODE.sub(lambda code: "" if int(code[1]) % 8 else code[0], text)
    text = _BOTH_TOGETHER.sub("total tokens", text)
    roles: dict[str, list[int]] = defaultdict(list)
    previous_end = 0
    for found in _NUMBER.finditer(text):
        clause = _CLAUSE_END.split(text[max(previous_end, found.start() - 80) : found.start()])[-1]
        number = int(found[1] or found[3]) * _MULTIPLES.get(found[2], 1)
        roles[_role(clause, text[found.end() : found.end() + 40])].append(number)
        previous_end = found.end()
    return roles


def _role(before: str, after: str) -> str:
    if role := next((role for role, words in _AFTER.items() if words.match(after)), None):
        return role
    role = next((role for role, words in _BEFORE.items() if words.search(before)), None)
    if role in (None, "total") and _INPUT_UNIT.match(after):
        return "used"
    return role or ("input" if after.startswith(" tokens") else "other")


def output_limit(text: str) -> int | None:
    """The largest output cap that an error allows. The refused cap is larger, if it is named at all."""
    if bound := _OPEN_RANGE.search(text):
        return int(bound[1]) - 1
    if bound := _COMPARISON.search(text) or _RANGE.search(text):
        return int(bound.groups()[-1])
    roles = _numbers_by_role(text)
    return min((number for number in roles["limit"] + roles["output"] if number >= 16), default=None)


def affordable_output(text: str) -> int | None:
    found = _AFFORDABLE.search(text)
    return int(found[1]) if found else None


def count_limit(text: str) -> int | None:
    """The most items that an error allows. The refused count is larger, if it is named at all."""
    return min((int(before or after) for before, after in _MOST.findall(text)), default=None) or None


def byte_limit(text: str) -> int | None:
    if compared := _COMPARISON.search(text):
        return int(compared[3]) if "bytes" in text else None
    sizes = [int(float(size) * _MULTIPLES[unit[0]]) for size, unit in _BYTES.findall(text)]
    return min(sizes, default=None)
