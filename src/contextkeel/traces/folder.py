"""A trace folder. Each file is one tenant's and stands alone, so deleting it harms no turn in another."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from contextkeel.errors import SettingsError, StoreError
from contextkeel.stores.base import digest
from contextkeel.traces.stored import VERSION

LEAST_MAX_BYTES = 4096
_NAME = re.compile(r"([0-9a-f]{32})-(\d+)\.v(\d+)\.trace")


class Listed(NamedTuple):
    """They sort oldest first."""

    written_ns: int
    number: int  # among the tenant's files
    path: Path
    tenant_digest: str
    version: int
    size: int


def folder_at(location: object) -> Path:
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise SettingsError(f"trace must be a folder's path, not {location!r}")
    return Path(os.path.realpath(os.path.expanduser(text)))


def checked_limit(max_bytes: int) -> int:
    if type(max_bytes) is not int or max_bytes < LEAST_MAX_BYTES:
        raise SettingsError(f"trace_max_bytes must be a whole number from {LEAST_MAX_BYTES} up, not {max_bytes!r}")
    return max_bytes


def path_of(folder: Path, tenant: str, number: int) -> Path:
    return folder / f"{digest(tenant)}-{number:06}.v{VERSION}.trace"


def trace_files(folder: Path, tenant: str | None = None) -> list[Listed]:
    """Oldest first. Files of other kinds are never counted or touched."""
    listed, prefix = [], "" if tenant is None else digest(tenant)
    for name in os.listdir(folder):
        if name.startswith(prefix) and (found := _NAME.fullmatch(name)):
            with suppress(FileNotFoundError):  # another process has just deleted it
                stat = os.lstat(path := folder / name)
                listed.append(Listed(stat.st_mtime_ns, int(found[2]), path, found[1], int(found[3]), stat.st_size))
    return sorted(listed)


def is_trace_folder(path: str) -> bool:
    try:
        return any(map(_NAME.fullmatch, os.listdir(path)))
    except OSError:
        return False


def make_private(folder: Path) -> None:
    """A folder that holds other things too keeps its mode. Our files are private either way."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077 and all(map(_NAME.fullmatch, os.listdir(folder))):
        with suppress(PermissionError):  # a mounted volume may be another's
            folder.chmod(0o700)


def shrink_to(folder: Path, size: int) -> None:
    files = trace_files(folder)
    excess = sum(file.size for file in files) - size
    for file in files:
        if excess <= 0:
            break
        file.path.unlink(missing_ok=True)
        excess -= file.size


def delete_tenant(folder: Path, tenant: str) -> int:
    """Gives the number of files."""
    try:
        files = trace_files(folder, tenant) if folder.exists() else []
        for file in files:
            file.path.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot delete from the trace {folder}: {error.strerror}.") from None
    return len(files)
