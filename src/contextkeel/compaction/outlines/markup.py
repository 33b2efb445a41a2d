"""HTML as text and links, and XML by lines, in one pass. Building a tree by HTML's rules can take quadratic time."""

import html
import re

from contextkeel.compaction.outlines.prose import DEEPEST_INDENT
from contextkeel.compaction.outlines.rows import LONG_ROW

_EMPHASIS = frozenset(["b", "i", "u", "em", "strong", "mark", "wbr"])  # may stand inside a word
_STRUCK_OUT = frozenset(("del", "s", "strike"))  # without its tags, an old price would read as the price
_BLOCKS = frozenset(
    [
        "p",
        "div",
        "li",
        "tr",
        "table",
        "br",
        "hr",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h6",
        "title",
        "section",
        "article",
        "header",
        "footer",
        "nav",
        "main",
        "aside",
        "pre",
        "dt",
        "dd",
        "blockquote",
        "option",
        "caption",
        "figcaption",
        "summary",
    ]
)
_ELEMENTS = (
    _EMPHASIS
    | _STRUCK_OUT
    | _BLOCKS
    | frozenset(
        [
            "a",
            "abbr",
            "address",
            "area",
            "audio",
            "base",
            "bdi",
            "bdo",
            "big",
            "body",
            "button",
            "canvas",
            "center",
            "cite",
            "code",
            "col",
            "colgroup",
            "data",
            "datalist",
            "details",
            "dfn",
            "dialog",
            "dl",
            "embed",
            "fieldset",
            "figure",
            "font",
            "form",
            "head",
            "hgroup",
            "html",
            "iframe",
            "img",
            "input",
            "ins",
            "kbd",
            "label",
            "legend",
            "link",
            "map",
            "menu",
            "meta",
            "meter",
            "noscript",
            "object",
            "ol",
            "optgroup",
            "output",
            "param",
            "path",
            "picture",
            "progress",
            "q",
            "rp",
            "rt",
            "ruby",
            "samp",
            "script",
            "search",
            "select",
            "slot",
            "small",
            "source",
            "span",
            "style",
            "sub",
            "sup",
            "svg",
            "tbody",
            "td",
            "template",
            "textarea",
            "tfoot",
            "th",
            "thead",
            "time",
            "track",
            "tt",
            "ul",
            "var",
            "video",
        ]
    )
)
_OPENS_PAGE = re.compile(r"<(?:!doctype html|html)[\s>]", re.IGNORECASE)
_OPENS_FRAGMENT = re.compile(r"\s*<(?:head|body|div|table|p|ul|section|article|main|h[1-6])[\s>]", re.IGNORECASE)
_OPENS_MARKUP = re.compile(r"\s*+<")
_ELEMENT_NAME = re.compile(r"<([a-z][\w:]*+)[\s/>]")
_MARKUP = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(?P<code>script|style)[\s>].*?(?:</(?P=code)\s*>|\Z)|[!?][^<>]*+>"
    r"|(?P<unseen>svg|noscript|template)[\s>](?>(?:[^<]++|<(?!/?(?P=unseen)[\s>]))*)</(?P=unseen)\s*>"
    r"""|(?P<tag>/?[a-z][^\s/>]*+)(?P<attributes>(?>(?:[^>=]++|=\s*+"[^"]*+"|=\s*+'[^']*+'|=)*))>?)""",
    re.IGNORECASE | re.DOTALL,
)
_ADDRESS = re.compile(r"""\shref\s*=\s*("[^"]*|'[^']*|\S*)""", re.IGNORECASE)
_BULLETS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
_ENTITY = re.compile(r"&#?\w{1,32};")
_GAP, _SEAM = "\ufdd0", "\ufdd1"  # noncharacters, for where a tag stood: any inline one, or one of emphasis
_NEEDLESS_GAP = re.compile(
    rf"(?<![{_GAP}{_SEAM}])(?:{_SEAM}(?![{_GAP}{_SEAM}])|[{_GAP}{_SEAM}]++(?=[.,;:!?)\]](?![\w{_GAP}{_SEAM}])))"
    rf"|(?<=[(\[])[{_GAP}{_SEAM}]++"
)
_BETWEEN_ELEMENTS = re.compile(r"(?<=>)(?=<)")


def without_markup(text: str) -> str:
    """A page as its text, XML with a line for each element, and any other text as it is."""
    if not _OPENS_MARKUP.match(text):
        return text
    if is_page(text):
        return page_text(text)
    return text if "<![CDATA[" in text else "\n".join(map(_indented, text.split("\n")))


def is_page(text: str) -> bool:
    """Source code that only mentions a page, or is listed with line numbers, is not one. Nor is XML."""
    if not _OPENS_MARKUP.match(text):
        return False
    if _OPENS_PAGE.search(text, 0, 500):
        return True
    return bool(_OPENS_FRAGMENT.match(text)) and _ELEMENTS.issuperset(_ELEMENT_NAME.findall(text[:2000].lower()))


def page_text(page: str) -> str:
    """A page with no text besides its title stays as it is: its markup is all that it says."""
    lines, pieces = list[str](), list[str]()
    after_link = after_cell = ""
    reached, title_lines, is_preformatted = 0, 0, False

    def end_block() -> None:
        text = "".join(pieces)
        pieces.clear()
        if not text:
            return
        if is_preformatted:
            found = text.replace(_GAP, "").replace(_SEAM, "").splitlines()
        else:
            text = _NEEDLESS_GAP.sub("", text).replace(_GAP, " ").replace(_SEAM, " ")
            found = [" ".join(line.split()) for line in text.splitlines()]
        lines.extend(_ENTITY.sub(lambda entity: html.unescape(entity[0]), line) for line in found if line.strip())

    for markup in _MARKUP.finditer(page):
        pieces.append(page[reached : markup.start()])
        reached, tag = markup.end(), (markup["tag"] or "").lower()
        name = tag.lstrip("/")
        if name == "a":
            address = found[1].lstrip("\"'") if (found := _ADDRESS.search(markup["attributes"])) else ""
            leads_away = address and not address.startswith(("#", "javascript:", "data:"))
            pieces.append(after_link)
            after_link = f" ({address})" if leads_away and not is_preformatted else ""
        elif name in ("td", "th", "tr", "table"):
            pieces.append(after_cell)
            after_cell = " | " if tag in ("td", "th") else ""
        if name in _BLOCKS:
            end_block()
            title_lines = len(lines) if tag == "/title" and not title_lines else title_lines
            is_preformatted = tag == "pre" if name == "pre" else is_preformatted
            pieces.append(_BULLETS.get(tag, ""))
        elif name in _STRUCK_OUT:
            pieces.append(f"<{tag}>")
        elif name and name not in _ELEMENTS and "-" not in name:  # XML inside a page: its names are data
            pieces.append(markup[0])
        else:
            pieces.append(_SEAM if name in _EMPHASIS else _GAP)
    pieces += page[reached:], after_link
    end_block()
    return "\n".join(lines) if len(lines) > title_lines else page


def _indented(line: str) -> str:
    """A long line of XML with each element under the one that holds it."""
    if len(line) <= LONG_ROW:
        return line
    lines, depth = [], 0
    for piece in _BETWEEN_ELEMENTS.split(line):
        closed = piece.count("</")
        opened = piece.count("<") - closed - piece.count("/>") - piece.count("<?") - piece.count("<!")
        lines.append(" " * min(max(0, depth - piece.startswith("</")), DEEPEST_INDENT) + piece)
        depth += opened - closed
    return "\n".join(lines)
