"""From the command line to the closing summary."""

import logging
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from contextkeel.errors import KeelError
from contextkeel.launch.child import run_in_terminal
from contextkeel.launch.clients import client_for
from contextkeel.launch.command import Command
from contextkeel.launch.proxies import HOST, Proxies
from contextkeel.proxy.activity import Activity
from contextkeel.proxy.config import ProxyConfig
from contextkeel.proxy.config_loading import load_config
from contextkeel.proxy.log import log_to
from contextkeel.stores import default_store_path
from contextkeel.traces.folder import folder_at
from contextkeel.traces.writer import writer_for


def run(name: str, arguments: list[str], *, budget: int | None, trace: str | None, config_file: Path | None) -> int:
    """Gives the client's exit status."""
    client, program = client_for(name), shutil.which(name)
    if program is None:
        advice = f"Install it with: {client.install}" if client.install else "Check its name, and your PATH."
        raise KeelError(f"{name} is not installed, or cannot be run. {advice}")
    config, activity = _config(config_file, budget=budget, trace=trace), Activity()
    log = _open_log()
    log_to(log, shadow=config.shadow)
    logging.captureWarnings(True)
    with TemporaryDirectory(prefix="contextkeel-") as scratch, Proxies(config, activity) as proxies:
        command = Command(program, list(arguments), dict(os.environ), Path(scratch), proxies.in_front_of)
        client.redirect(command)
        _keep_off_outbound_proxies(command.environment)
        status = run_in_terminal([program, *command.arguments], command.environment)
    activity.close()
    summary = _summary(activity) + (_of_trace(config.trace, activity) if config.trace else "")
    with suppress(OSError):  # the terminal may have been closed
        print(f"contextkeel: {summary} Log: {log.name}", file=sys.stderr)
    return status


def _config(file: Path | None, **given: object) -> ProxyConfig:
    """The settings of `serve`, apart from where to listen and where to send, which follow from the client."""
    flags: dict[str, object] = {"upstream": f"http://{HOST}", "host": HOST, "port": 0}
    flags |= {name: value for name, value in given.items() if value is not None}
    return replace(load_config(flags, os.environ, file), access_token=None)


def _open_log() -> TextIO:
    path = default_store_path().with_name("launch.log")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path.open("a", encoding="utf-8")
    except OSError as error:
        raise KeelError(f"Cannot write the log {path}: {error.strerror}.") from None


def _keep_off_outbound_proxies(environment: dict[str, str]) -> None:
    """With HTTP_PROXY set, the client would hand its key to that proxy in plain text."""
    given = {name: environment.get(name) for name in ("no_proxy", "NO_PROXY")}
    for name, own in given.items():
        hosts = own or next(filter(None, given.values()), "")
        environment[name] = hosts if hosts == "*" else f"{hosts},{HOST}".lstrip(",")


def _summary(activity: Activity) -> str:
    if not activity.requests:
        return "no request for a model was protected: the client made none, or went to its provider by another way."
    figures = {"requests": activity.requests, "cuts": activity.cuts, "recoveries": activity.recoveries}
    figures |= {"failures": activity.failures} if activity.failures else {}
    figures |= {"input tokens saved": activity.saved_tokens}
    return ", ".join(f"{name} {value:,}" for name, value in figures.items()) + "."


def _of_trace(folder: str, activity: Activity) -> str:
    writer_for(folder_at(folder)).wait()
    return f" The trace in {folder} is incomplete: the log says why." if activity.trace_failed else f" Trace: {folder}."
