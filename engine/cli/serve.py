"""`constrain serve`: the server's options, and its socket."""

from __future__ import annotations

import argparse
import dataclasses
import ipaddress
import os
import socket
import sys

from ..inputs.text import InputError
from . import options

SUMMARY = "Serve a model over OpenAI's HTTP API."


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--name", help="what clients call the model (default: as given to --model)")
    parser.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    parser.add_argument(
        "--port",
        type=options.bounded(int, 0, 65535),
        default=8000,
        help="0 takes a free one (default: %(default)s)",
    )
    parser.add_argument(
        "--api-key",
        type=options.text,
        default=os.environ.get("CONSTRAIN_API_KEY"),
        metavar="KEY",
        help="(default: $CONSTRAIN_API_KEY; without one, any key passes)",
    )
    limits = parser.add_argument_group("limits")
    limits.add_argument(
        "--max-tokens",
        type=options.bounded(int, 1, 2**31 - 10),
        metavar="N",
        help="for a request that gives none (default: the room that its prompt leaves)",
    )
    for flag, kind, default, meaning in (
        ("--max-body-bytes", int, 4 * 2**20, "a larger request gets 413"),
        ("--max-queue", int, 256, "requests at once, running or waiting; one more gets 429"),
        ("--compile-seconds", int, 20, "a constraint that takes longer to compile gets 400"),
        ("--drain-seconds", int, 120, "how long running requests may take after SIGTERM"),
    ):
        limits.add_argument(
            flag,
            type=options.bounded(kind, 1, 2**31 - 10),
            default=default,
            metavar="N",
            help=f"{meaning} (default: %(default)s)",
        )
    limits.add_argument(
        "--kv-cache-bytes", type=options.bounded(int, 1), metavar="N", help="the KV cache's size"
    )


def run(args: argparse.Namespace) -> int:
    from ..server.app import Options, serve
    from ..server.worker import start_fork_server

    if args.api_key is not None and not args.api_key.strip():
        raise InputError("the API key is empty; give one, or unset --api-key and CONSTRAIN_API_KEY")
    server_options = Options(
        name=args.name or args.model,
        api_key=args.api_key and args.api_key.strip(),
        max_tokens=args.max_tokens,
        max_body_bytes=args.max_body_bytes,
        max_queue=args.max_queue,
        compile_seconds=args.compile_seconds,
        drain_seconds=args.drain_seconds,
        warms_up=True,
    )
    with _bind(args.host, args.port) as listener:
        if not (args.api_key or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            print("No API key: anyone who can reach this host can use it.", file=sys.stderr)
        server_options = dataclasses.replace(server_options, forks_workers=start_fork_server())
        with options.model_of(args).load(kv_cache_bytes=args.kv_cache_bytes) as engine:
            serve(engine, listener, server_options)
            # The drain is over, and nothing is left to save. Waiting for a pass or a mask to end,
            # and for Python to take torch apart, would add seconds that no flag allows for.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)


def _bind(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a busy port shows at once. It listens only when ready."""
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    try:
        if sys.platform != "win32":  # There it would let two servers share a port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"can't listen on {host}:{port}: {cause}; change --port or --host"
        ) from None
    return listener
