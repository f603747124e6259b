"""Serves an app to this machine's user alone."""

import socket
import sys
from collections.abc import Awaitable, Callable

import uvicorn
from fastapi import FastAPI, Request, Response

from wavlm2audio.errors import InputError

HOST = "127.0.0.1"


def local_app() -> FastAPI:
    """An app that answers its own pages only: any website can send requests to 127.0.0.1."""
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def same_origin(
        request: Request, call: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        own = f"http://{request.headers.get('host')}"
        if (
            request.url.hostname not in (HOST, "localhost")
            or request.headers.get("origin", own) != own
        ):
            return Response("Only this machine's own pages are served.", 403)
        return await call(request)

    return app


def serve(app: FastAPI, port: int) -> None:
    """Runs until Ctrl-C. Port 0 takes any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}. Choose another with --port.") from error
    print(
        f"Open http://{HOST}:{listener.getsockname()[1]}/ and press Ctrl-C to stop.",
        file=sys.stderr,
    )
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])
