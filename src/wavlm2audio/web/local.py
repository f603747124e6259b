"""Serves an app to this machine's user alone."""

import socket
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from wavlm2audio.errors import InputError

HOST = "127.0.0.1"


class _OwnPagesOnly:
    """Any website can send requests to 127.0.0.1."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            request = Request(scope)
            own = f"http://{request.headers.get('host')}"
            foreign = request.headers.get("origin", own) != own
            if foreign or request.url.hostname not in (HOST, "localhost"):
                app = JSONResponse({"error": "Only this machine's own pages are served."}, 403)
        await app(scope, receive, send)


def local_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(_OwnPagesOnly)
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
