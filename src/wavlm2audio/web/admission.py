"""Bounds what the HTTP interface takes on, before any upload is read."""

import tempfile
from pathlib import Path

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wavlm2audio.web.studio import MAX_MEGABYTES

MAX_REQUESTS = 8  # Running or waiting.
_MAX_BYTES = 2 * MAX_MEGABYTES << 20  # Speech, and a reference.
TOO_LARGE = f"A file may be up to {MAX_MEGABYTES} MB, and a request twice that."


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status, {"Retry-After": "2"} if status == 503 else None)


class Admission:
    """Gives each admitted request a folder, which goes once the answer has been sent."""

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.admitted = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > _MAX_BYTES:
            return await refusal(413, TOO_LARGE)(scope, receive, send)
        if self.admitted >= MAX_REQUESTS:
            return await refusal(503, "The queue is full. Try again soon.")(scope, receive, send)
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > _MAX_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        self.admitted += 1
        try:
            with tempfile.TemporaryDirectory(prefix="wavlm2audio-") as folder:
                return await self.app({**scope, "folder": Path(folder)}, counted, send)
        finally:
            self.admitted -= 1
