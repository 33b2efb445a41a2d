"""The values in a line: what an agent may need to repeat exactly."""

import re

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Atomic groups, since Python 3.11 before 3.11.5 mishandles a possessive repeat of a group.
_TERM = r"[0-9A-Za-z_]++(?>(?:[./@:-]++[0-9A-Za-z_]++)*)"
terms_of = re.compile(rf"{_TERM}|[{_CJK}]++|[^\W{_CJK}]++").findall
is_cjk = re.compile(f"[{_CJK}]").match
# A key with many digits is an id that a record is filed under.
_KEY = re.compile(r"(?<![^ {(])(?>(?:[^\W\d]|-)+)\d?=|^[ -]*+(?>(?:[^\W\d]|-)+):(?= |$)")
fields_of = re.compile(rf"(?<![^ {{(\n])([\w-]++)(?:=|: )({_TERM})(?=[,)}}]|$)", re.MULTILINE).findall
is_identifier = re.compile(
    r"(?=[^:]*[A-Za-z])(?=\D*+\d\D*+\d|[A-Z\d]++$)[^:]{5,}$|.*@|(?:\d{1,4}-)*\d{6}|\d{3}-\d{3,4}-\d{4}"
).match
is_measure = re.compile(r"\d{1,4}(?:\.\d+)?$|(?:[\d-]+T)?\d\d?:\d\d").match
is_date = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?$|\d\d?[-/.]\d\d?[-/.]\d{4}$").match
is_exact = re.compile(r"[0-9_/.@]|[a-z][A-Z]|^[A-Z]{2,}$").search
RULE_CUES = re.compile(
    r"(?i:\b(?:never|always|must|only|don['’]?t|do not|should not|cannot|no more than|at (?:most|least)|remember"
    r"|make sure|from now on|important|rule|prefer|allerg\w+|avoid|instead|actually|unless|budget|deadline)\b)"
    r"|不要|不能|不得|不许|不准|不可|千万|必须|务必|一定要|只能|只要|只用|记住|记得|注意|禁止|永远|始终|以后|过敏|预算|改成|改为|换成|别[用再给发改动]"
)
WISH_CUES = re.compile(
    r"(?i:\b(?:(?:I|we)(?: \w+)? (?:want|need)|(?:I|we)(?:['’]d| would) like|looking for|my \w+(?: \w+)? is|call me)\b)"
    r"|想要|想买|想订|我要|要买|需要|帮我|给我|我叫|我的\w{1,5}是"
)
DECISION_CUES = re.compile(
    r"\b(?:[Dd]eci(?:ded|sion)|[Cc]onclusion|[Rr]oot cause|[Ww]e(?: will|['’]ll) (?:use|go with|keep)|[Aa]greed)\b"
    r"|决定|结论|根本原因|约定"
)
has_amount = re.compile(r"[$€£¥￥₹]\s?\d|\d\s?(?:[€元块]|USD|EUR)").search
has_proper_name = re.compile(r"[a-z,] [A-Z][a-z]{2}").search
_SMALL_TALK = re.compile(
    r"(?i)(?>(?:\b(?:hi|hello|hey|thanks?|you|ok(?:ay)?|great|cool|nice|good|morning|bye|sure|welcome|haha|lol|so|much"
    r"|how|are|re|i|m|fine|no|problem|got|it|there)\b|你好|您好|谢谢|好的|好|嗯|哈|哦|再见|不客气|没事|在吗|[你您啊呀呢吧啦的]|\W)*)"
)


def values_of(row: str) -> list[str]:
    """The terms of an outlined record, without the names of its fields."""
    return terms_of(_KEY.sub("", row))


def exact_values(text: str) -> set[str]:
    return set(filter(is_exact, terms_of(text)))


def is_small_talk(text: str) -> bool:
    return len(text) < 80 and _SMALL_TALK.fullmatch(text) is not None


def spoken_terms(text: str) -> list[str]:
    """Speech in Chinese has no spaces to find words by, so it counts by pairs of characters."""
    terms = terms_of(text)
    if text.isascii():
        return terms
    return [piece for term in terms for piece in (pairs(term) if is_cjk(term) else (term,))]


def pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(max(1, len(run) - 1))]
