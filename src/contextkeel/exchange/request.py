"""A client's request for a model's reply, and whose it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import parse_qsl

from contextkeel.formats import Format
from contextkeel.jsonio import Json

TENANT_HEADER = "x-contextkeel-tenant"
# By their endings, since gateways put their own names in front.
_CREDENTIALS = ("authorization", "api-key", "api_key", "apikey", "subscription-key", "virtual-key", "access-token")
_ACCOUNTS = ("key", "openai-organization", "openai-project")
_AWS_SIGNATURE = re.compile(r"(?<=Credential=)(\w+)/.*")  # all but the key's id changes with each request


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientRequest:
    format: Format
    url: str  # the upstream's, with its query
    headers: Mapping[str, str]  # names in lower case; without host, content-length and hop-by-hop headers
    body: bytes  # decompressed
    parsed: Json | None = None  # the body as an object, where the driver has parsed it already
    tenant: str = ""
    read_timeout_s: float | None = None  # the client's own: infinite if it has none, and None if unknown


def stated_timeout_s(headers: Mapping[str, str]) -> float | None:
    """The official SDKs state their timeout."""
    try:
        seconds = float(headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout") or 0)
    except ValueError:
        return None
    return seconds if seconds > 0 else None


def is_signed(headers: Mapping[str, str]) -> bool:
    """By AWS's SigV4, which covers the host, the path, the body and the time."""
    return headers.get("authorization", "").startswith("AWS4-")


def credential_hash(url: str, headers: Mapping[str, str]) -> str:
    """Limits differ by key, and anyone can claim a tenant's name. So what is remembered belongs to the key as well."""
    given = [*headers.items(), *(parse_qsl(url.partition("?")[2]) if "?" in url else ())]
    found = [(n, _AWS_SIGNATURE.sub(r"\1", value)) for n, value in given if n.endswith(_CREDENTIALS) or n in _ACCOUNTS]
    return sha256(ascii(("contextkeel", sorted(found))).encode()).hexdigest()
