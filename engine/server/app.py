"""The routes, and the server that runs them."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from . import worker
from .admission import AdmissionMiddleware
from .compiler import ConstraintCompiler
from .constraint_specs import CompileJob, FormatSpec
from .errors import ApiError
from .metrics import Metrics
from .sending import error_response, json_response
from .service import Service

if TYPE_CHECKING:
    from .. import Engine

_WARM_UP_SECONDS = 0.3  # A client that has been waiting for the server goes first.

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `constrain serve`."""

    name: str
    api_key: str | None
    max_tokens: int | None
    max_body_bytes: int
    max_queue: int
    compile_seconds: float
    drain_seconds: int
    forks_workers: bool = False
    warms_up: bool = False


async def _warm_up(engine: Engine, compiler: ConstraintCompiler, closing: asyncio.Event) -> None:
    """Start the workers and load the mask core, so that the first schema need not wait for them."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(closing.wait(), _WARM_UP_SECONDS)
        return
    try:
        constraint = await compiler.compile(CompileJob.of(FormatSpec("", "json", True)))
        await asyncio.to_thread(lambda: constraint.compile(engine.vocabulary).precompute())
    except Exception as error:  # A request will meet it again, and report it.
        _log.warning("the server could not warm up: %r", error)


def make_app(engine: Engine, options: Options) -> Starlette:
    compiler = ConstraintCompiler(options.compile_seconds, forks=options.forks_workers)
    service = Service(engine, compiler, name=options.name, max_tokens=options.max_tokens)
    metrics = Metrics(engine.stats, lambda: compiler.slow_jobs)
    model = {"id": options.name, "object": "model", "created": int(time.time())}
    model |= {"owned_by": "constrain", "max_model_len": engine.context_length}

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with compiler:
            closing = asyncio.Event()
            if not options.warms_up:
                closing.set()
            warming = asyncio.create_task(_warm_up(engine, compiler, closing))
            yield
            closing.set()
            # A worker that is cut off as it starts would print a traceback.
            await asyncio.wait([warming], timeout=options.drain_seconds)
            warming.cancel()

    def post(path: str, answer: Callable[[bytes], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> Response:
            return await answer(await request.body())

        return Route(path, endpoint, methods=["POST"])

    async def models(request: Request) -> Response:
        return json_response({"object": "list", "data": [model]})

    async def one_model(request: Request) -> Response:
        service.parser.require_model(request.path_params["name"])
        return json_response(model)

    async def health(request: Request) -> Response:
        try:
            engine.check_health()
        except RuntimeError as error:
            return error_response(ApiError(str(error), status=503, code="engine_unhealthy"))
        return json_response({"status": "ok"})

    async def scrape(request: Request) -> Response:
        return Response(metrics.text(), media_type="text/plain; version=0.0.4")

    routes = [
        post("/v1/chat/completions", service.chat),
        post("/v1/responses", service.respond),
        post("/v1/completions", service.complete),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
        Route("/metrics", scrape),
    ]
    admission = Middleware(
        AdmissionMiddleware,
        metrics=metrics,
        api_key=options.api_key,
        max_body_bytes=options.max_body_bytes,
        max_queue=options.max_queue,
    )
    handlers = {HTTPException: _no_route, Exception: _internal_error}
    return Starlette(
        routes=routes, middleware=[admission], exception_handlers=handlers, lifespan=lifespan
    )


async def _no_route(request: Request, error: Any) -> Response:
    message = f"{request.method} {request.scope['path']}: {error.detail}"
    return error_response(ApiError(message, status=error.status_code))


async def _internal_error(request: Request, error: Any) -> Response:
    return error_response(ApiError("the server failed; its log says why", status=500))


class _Server(uvicorn.Server):
    """SIGTERM drains and exits with 0. Ctrl-C, or a second SIGTERM, stops at once."""

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGINT or self.should_exit:
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets if self.started and sockets else ():
            host, port = listener.getsockname()[:2]
            host = f"[{host}]" if ":" in host else host
            logging.getLogger("uvicorn").info("Serving on http://%s:%d/v1", host, port)


def serve(engine: Engine, listener: socket.socket, options: Options) -> None:
    os.environ.update(worker.ENVIRONMENT)  # multiprocessing takes no environment for its children
    log = logging.getLogger("uvicorn")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    config = uvicorn.Config(
        make_app(engine, options),
        log_config=None,
        lifespan="on",
        ws="none",
        timeout_graceful_shutdown=options.drain_seconds,
    )
    gc.freeze()  # Or each full collection walks all of torch and transformers, and stalls streams.
    _Server(config).run([listener])
