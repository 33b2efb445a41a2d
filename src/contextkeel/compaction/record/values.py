"""The values in a line: what an agent may need to repeat exactly."""

import re

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Atomic groups, since Python 3.11 before 3.11.5 mishandles a possessive repeat of a group.
TERM = rf"[0-9A-Za-z_]++(?>(?:[./@:-]++[0-9A-Za-z_]++)*)|[{_CJK}]++|[^\W{_CJK}]++"
terms_of = re.compile(TERM).findall
is_cjk = re.compile(f"[{_CJK}]").match
is_exact = re.compile(r"[0-9_/.@]|[a-z][A-Z]|^[A-Z]{2,}$").search
RULE_CUES = re.compile(
    r"(?i:\b(?:never|always|must|only|don['’]?t|do not|should not|cannot|no more than|at (?:most|least)|remember"
    r"|make sure|from now on|important|rule|prefer|allerg\w+|avoid|instead|actually|unless|budget|deadline)\b)"
    r"|不要|不能|不得|不许|不准|不可|千万|必须|务必|一定要|只能|只要|只用|记住|记得|注意|禁止|永远|始终|以后|过敏|预算|改成|改为|换成|别[用再给发改动]"
)
_SMALL_TALK = re.compile(
    r"(?i)(?>(?:\b(?:hi|hello|hey|thanks?|you|ok(?:ay)?|great|cool|nice|good|morning|bye|sure|welcome|haha|lol|so|much"
    r"|how|are|re|i|m|fine|no|problem|got|it|there)\b|你好|您好|谢谢|好的|好|嗯|哈|哦|再见|不客气|没事|在吗|[你您啊呀呢吧啦的]|\W)*)"
)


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
