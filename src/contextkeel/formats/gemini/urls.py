"""A Gemini URL holds the model and the wish for a stream."""

import re
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

_VERTEX_MODELS = "/publishers/google/models/"
_OWN_MODELS = ("tunedModels/", "endpoints/")
_PATH = re.compile(
    r"(?P<base>.*?)(?:(?P<collection>(?:/publishers/google)?/models/)|/(?=tunedModels/|endpoints/))(?P<model>.+)"
    r"(?P<method>(?::|%3[Aa])(?:generate|streamGenerate)Content)/?"
)
_FROM_VERSION = re.compile(r"/v\d\w*(?:/.*)?$")
_IN_A_REGION = re.compile(r"/locations/[^/]+$")
_ENCODING_PARAMETERS = ("alt", "$alt")


def _parsed(path: str) -> re.Match[str] | None:
    return _PATH.fullmatch(path) if "enerateContent" in path[-16:] else None


def base_path(path: str) -> str | None:
    return found["base"] if (found := _parsed(path)) else None


def model_in(url: str) -> str:
    return unquote(found["model"]) if (found := _parsed(urlsplit(url).path)) else ""


def with_model(url: str, model: str) -> str:
    parts = urlsplit(url)
    if not (found := _parsed(parts.path)):
        return url
    models = "/" if model.startswith(_OWN_MODELS) else found["collection"] or _models_under(found["base"])
    name = quote(model.removeprefix("models/"), safe="/@")
    return parts._replace(path=f"{found['base']}{models}{name}{found['method']}").geturl()


def _models_under(base: str) -> str:
    return _VERTEX_MODELS if _IN_A_REGION.search(base) else "/models/"


def asks_for_events(url: str) -> bool:
    """Without this, even `streamGenerateContent` answers with one JSON document: a list of chunks."""
    query = url.partition("?")[2]
    return "sse" in query and any(name in _ENCODING_PARAMETERS and value == "sse" for name, value in parse_qsl(query))


def with_events(url: str, wanted: bool) -> str:
    if asks_for_events(url) == wanted:
        return url
    parts = urlsplit(url)
    pairs = [pair for pair in parts.query.split("&") if unquote(pair.partition("=")[0]) not in _ENCODING_PARAMETERS]
    method, encoding = (":streamGenerateContent", "alt=sse") if wanted else (":generateContent", "")
    path = parts.path[: found.start("method")] + method if (found := _parsed(parts.path)) else parts.path
    return parts._replace(path=path, query="&".join(filter(None, [*pairs, encoding]))).geturl()


def path_under(base: SplitResult, primary_path: str) -> str:
    """A base URL may end before the version, as the SDK's do. Then the primary's path supplies the rest."""
    primary, host = _parsed(primary_path), base.hostname or ""
    assert primary
    path = base_path(base.path) or base.path.rstrip("/")
    models = _VERTEX_MODELS if host.endswith("aiplatform.googleapis.com") else _models_under(path)
    if not _FROM_VERSION.search(path):
        rest = _FROM_VERSION.search(primary["base"])
        is_gemini_api = host == "generativelanguage.googleapis.com"
        if rest and not (is_gemini_api and primary["collection"] != "/models/"):
            path += rest[0]
            models = _VERTEX_MODELS if _VERTEX_MODELS in (models, primary["collection"]) else _models_under(path)
        elif is_gemini_api:
            path += "/v1beta"
    return f"{path}{models}model{primary['method']}"
