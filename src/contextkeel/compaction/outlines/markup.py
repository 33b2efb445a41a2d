"""An HTML page as text and links, in one pass. Building its tree by the rules of HTML can take quadratic time."""

import html
import re

_OPENS_PAGE = re.compile(
    r"<(?:!doctype html|html|head|body)[\s>]|\A\s*<(?:div|table|p|ul|section|article|main|h[1-6])[\s>]", re.IGNORECASE
)
_MARKUP = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(?P<code>script|style)[\s>].*?(?:</(?P=code)\s*>|\Z)|[!?][^<>]*+>"
    r"|(?P<unseen>svg|noscript|template)[\s>](?>(?:[^<]++|<(?!/?(?P=unseen)[\s>]))*)</(?P=unseen)\s*>"
    r"""|(?P<tag>/?[a-z][^\s/>]*+)(?P<attributes>(?>(?:[^>=]++|=\s*+"[^"]*+"|=\s*+'[^']*+'|=)*))>?)""",
    re.IGNORECASE | re.DOTALL,
)
_ADDRESS = re.compile(r"""\shref\s*=\s*("[^"]*|'[^']*|\S*)""", re.IGNORECASE)
_BLOCK = re.compile(
    r"/?(?:p|div|li|tr|table|br|h\d|title|section|article|header|footer|nav|pre|d[td]|blockquote|option)"
)
_BULLETS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
_ENTITY = re.compile(r"&#?\w{1,32};")


def is_page(text: str) -> bool:
    """Source code that only mentions a page, or is listed with line numbers, is not one."""
    return text.lstrip()[:1] == "<" and bool(_OPENS_PAGE.search(text[:500]))


def page_text(page: str) -> str:
    after_link = after_cell = ""

    def as_text(markup: re.Match[str]) -> str:
        nonlocal after_link, after_cell
        tag, text = (markup["tag"] or "").lower(), ""
        if tag in ("a", "/a"):
            address = found[1].lstrip("\"'") if (found := _ADDRESS.search(markup["attributes"])) else ""
            leads_away = address and not address.startswith(("#", "javascript:", "data:"))
            text, after_link = after_link, f" ({address})" if leads_away else ""
        elif tag.lstrip("/") in ("td", "th", "tr", "table"):
            text, after_cell = after_cell, " | " if tag in ("td", "th") else ""
        return f"{text}\n{_BULLETS.get(tag, '')}" if _BLOCK.fullmatch(tag) else text

    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub(as_text, page) + after_link)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))
