"""The page on which a listener keeps or rejects clips.

Its routes are coroutines, so they run one at a time and the ledger needs no lock.
"""

from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import FileResponse, HTMLResponse

from wavlm2audio import audio
from wavlm2audio.corpus.review import Review
from wavlm2audio.reports import pages
from wavlm2audio.web.local import local_app

# A clip's number means another file in another corpus.
_FRESH = {"Cache-Control": "no-store"}


def review_app(review: Review) -> FastAPI:
    app = local_app()

    def path_of(clip: int) -> Path:
        inside = (
            clip in review.clips
            and review.ledger.folder.resolve() in review.path(clip).resolve().parents
        )
        if not inside or not review.path(clip).is_file():
            raise HTTPException(404)
        return review.path(clip)

    @app.get("/")
    async def page() -> Response:
        return HTMLResponse(pages.render("review.html"))

    @app.get("/state")
    async def state() -> dict[str, Any]:
        return review.state()

    @app.get("/clips/{clip}/audio")
    async def recording(clip: int) -> Response:
        return FileResponse(path_of(clip), media_type="audio/flac", headers=_FRESH)

    @app.get("/clips/{clip}/spectrogram")
    async def spectrogram(clip: int) -> Response:
        return Response(
            pages.spectrogram_jpeg(audio.read(path_of(clip))), 200, _FRESH, "image/jpeg"
        )

    @app.post("/clips/{clip}/{verdict}")
    async def judge(clip: int, verdict: Literal["keep", "reject"]) -> dict[str, Any]:
        if clip not in review.clips:
            raise HTTPException(404)
        review.judge(clip, keep=verdict == "keep")
        return review.state()

    @app.post("/undo")
    async def undo() -> dict[str, Any]:
        review.undo()
        return review.state()

    return app
