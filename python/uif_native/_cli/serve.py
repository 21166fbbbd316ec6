"""`uif-native serve`: serves models over HTTP and gRPC."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from .._backends import select
from .._extras import require
from .._serve.settings import TOKEN_VARIABLE, Settings
from .options import add_device_and_precision

_LIMITS = {
    "max_body": (float, "MIB", "the largest request, after decompression too"),
    "max_tensor": (float, "MIB", "the largest input or output"),
    "max_queue": (int, "N", "the most requests that wait for one model"),
    "max_batch": (int, "ROWS", "the most rows that are joined into one run; 1 turns batching off"),
    "timeout": (float, "SECONDS", "for a request to arrive, for its result, and for that to be read"),
    "workers": (int, "N", "the most runs of one model at once"),
    "poll": (float, "SECONDS", "how often to look for new and changed files; 0 never does"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL_OR_FOLDER",
        help="any model that `run` takes, a folder of those or of NAME/VERSION/ folders, or NAME=MODEL",
    )
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (default: %(default)s)")
    add("--http-port", type=int, default=8000, metavar="PORT", help="0 takes any (default: %(default)s)")
    add("--grpc-port", type=int, default=8001, metavar="PORT", help="0 takes any (default: %(default)s)")
    add("--tls-cert", metavar="FILE", help="a PEM certificate, which turns TLS on for both ports")
    add("--tls-key", metavar="FILE", help="its private key, unless the same file holds that")
    add("--token-file", type=Path, metavar="FILE", help=f"holds a bearer token; {TOKEN_VARIABLE} may instead")
    add("--allow-load", action="store_true", help="let clients load and unload the repository's models")
    for name, (kind, metavar, summary) in _LIMITS.items():
        option, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
        add(option, type=kind, default=default, metavar=metavar, help=f"{summary} (default: {default})")
    add("--threads", type=int, metavar="N", help="the most that one run uses (default: one for each core)")
    add_device_and_precision(parser)
    add("--log-requests", action="store_true", help="log every request, and not only those that fail")
    add("--json", action="store_true", help="print the addresses, and each line of the log, as JSON")


def _announce(as_json: bool, facts: dict[str, Any]) -> None:
    host = f"[{facts['host']}]" if ":" in facts["host"] else facts["host"]
    names = ", ".join(dict.fromkeys(x["name"] for x in facts["models"] if x["state"] == "READY")) or "nothing"
    http = f"http{'s' * facts['tls']}://{host}:{facts['http_port']}"
    line = f"Serving {names} at {http}, and by gRPC at {host}:{facts['grpc_port']}"
    print(json.dumps(facts) if as_json else line, flush=True)


def main(args: argparse.Namespace) -> int:
    token = args.token_file.read_text("utf-8-sig") if args.token_file else os.environ.get(TOKEN_VARIABLE)
    args.token = token and token.strip()
    settings = Settings(**{x.name: getattr(args, x.name) for x in fields(Settings)})
    select(settings.device)  # A missing one is no fault of any model.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It would write its own lines for clients' faults.
    for module in (
        "orjson",
        "prometheus_client",
        "ml_dtypes",
        "grpc",
        "google.protobuf",
        "httptools",
        "uvicorn",
    ):
        require(module, extra="serve")
    run = asyncio.run if sys.platform == "win32" else require("uvloop", extra="serve").run
    from .._serve.logs import logging_lines
    from .._serve.server import Addresses, serve
    from .._serve.service import Service

    addresses = Addresses(args.host, args.http_port, args.grpc_port, args.tls_cert, args.tls_key)
    with logging_lines(args.json):
        service = Service(args.models, settings)
        run(serve(service, addresses, partial(_announce, args.json)))
    if service.is_loading:  # Python would wait for a model that nobody wants any longer.
        os._exit(0)
    return 0
