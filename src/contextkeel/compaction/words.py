"""Words as a search compares them: in lower case, without accents, and with English endings taken off."""

import re
import unicodedata
from functools import lru_cache

from contextkeel.compaction.record.values import is_cjk, pairs, terms_of

_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|\d+")
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_INFLECTION = re.compile(r"(?<=..[^siu])s$|(?<=..)(?:(?<!e)ed|ing)s?$")
_DERIVATION = re.compile(
    r"(?<=....)(?:(?:iz|ic)?at(?:ion|or|e)|(?<=[st])ion|ment|ness|[ai]ble|ity|ive|ize|ful|ly|al|er)$"
)
_LAST_LETTER = re.compile(r"(?<=..)e$|(?<=.([^aeiou]))\1$")
_COMMON = """a about after again all also am an and any are as at be been before being but by can continue could d did
do does for from get go had has have he hello her here hi him his how i if in into is it its just know let ll m me more
my next no not now of ok okay on or our please re s she should so some t tell than thank thanks that the their them then
there these they this those to too up us ve was we were what when where which who whom whose why will with would yes you
your 什么 怎么 哪里 哪个 多少 我的 你的 是什 是多 请问 一下 可以 这个 那个 好的 谢谢 非常感谢 知道了 继续"""


def words_of(text: str) -> str:
    """With a space before and after each."""
    return " " + "".join(map(_words_in, terms_of(text)))


def telling_words(text: str) -> list[str]:
    """Each once, but for those that any sentence may hold."""
    return [word for word in dict.fromkeys(words_of(text).split()) if word not in _COMMON_WORDS]


def forget_words() -> None:
    _words_in.cache_clear()


@lru_cache(maxsize=30_000)
def _words_in(term: str) -> str:
    """A name such as `parseHeader` counts whole and by its parts. Chinese counts by pairs of characters."""
    if is_cjk(term):
        return " ".join(pairs(term)) + " "
    if not term.isascii():
        return _ACCENT.sub("", unicodedata.normalize("NFKD", term.casefold())) + " "
    words = []
    for name in _ALPHANUMERIC.findall(term):
        parts = _PART.findall(name) if name.isalpha() else []
        words += [name, *parts] if len(parts) > 1 else [name]
    return "".join(f"{_stem(word.lower())} " for word in words)


def _stem(word: str) -> str:
    if not word.isalpha() or len(word) < 3:
        return word
    word = _LAST_LETTER.sub("", _DERIVATION.sub("", _INFLECTION.sub("", word)))
    return f"{word[:-1]}i" if word.endswith("y") else word


_COMMON_WORDS = frozenset(words_of(_COMMON).split())
