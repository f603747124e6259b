"""The page on which a listener keeps or rejects clips.

Its routes are coroutines, so they run one at a time and the ledger needs no lock.
"""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from wavlm2audio.corpus.review import PAGE, Listing, Review, StaleError, Verdict
from wavlm2audio.errors import InputError
from wavlm2audio.reports import pages
from wavlm2audio.web.local import local_app


def review_app(review: Review) -> FastAPI:
    app = local_app()

    @app.exception_handler(InputError)
    async def refused(_: Request, error: InputError) -> Response:
        return PlainTextResponse(str(error), 409 if isinstance(error, StaleError) else 400)

    @app.get("/")
    async def page() -> Response:
        return HTMLResponse(pages.render("review.html", page=PAGE))

    @app.get("/state")
    async def state() -> dict[str, Any]:
        return review.state()

    @app.get("/lists/{listing}")
    async def listed(
        listing: Listing, search: str = "", start: Annotated[int, Query(ge=0, lt=2**62)] = 0
    ) -> dict[str, Any]:
        return review.listed(listing, search, start)

    @app.get("/clips/{key}")
    async def clip(key: str) -> dict[str, str]:
        samples = review.samples(key)
        picture = pages.data_url("image/jpeg", *pages.spectrograms(samples))
        return {"audio": pages.audio_url(samples), "picture": picture}

    @app.post("/clips/{key}/{verdict}")
    async def judge(key: str, verdict: Verdict) -> dict[str, Any]:
        review.judge(key, verdict)
        return review.state()

    return app
