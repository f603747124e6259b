"""The HTTP interface: files in, a file out."""

import asyncio
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, File, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from wavlm2audio import __version__, audio
from wavlm2audio.conversion.controls import parse_share
from wavlm2audio.conversion.converter import Reference
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.reports import pages
from wavlm2audio.settings import Method, Protocol
from wavlm2audio.speaking import Stream, parse_rate
from wavlm2audio.storage import feature_files
from wavlm2audio.web.admission import TOO_LARGE, Admission, refusal
from wavlm2audio.web.studio import MAX_MEGABYTES, MAX_MINUTES, Studio

_POLL_SECONDS = 0.1
_TOO_LONG = f"The limit is {MAX_MINUTES} minutes a file. The command line takes longer ones."


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: UploadFile = Field(description="The speech, as audio or video.")
    model: str | None = Field(None, description="One of those that the server was started with.")
    track: int | None = Field(None, ge=1, description="The audio track to read.")


class _Spoken(_Form):
    rate: str | None = Field(None, description="24000, 44100, 48000 or input.")
    format: str = Field("wav", description="wav, flac, mp3, ..., or a video's: mp4, mkv, ...")


class ReconstructForm(_Spoken):
    protocol: Protocol = "default"
    with_pitch: bool = False


class ConvertForm(_Spoken):
    to: list[UploadFile] = Field([], description="Recordings of the voice, or one .voice file.")
    voice: str | None = Field(None, description="Or a voice that the server was started with.")
    blend: list[str] = Field([], description="NAME:WEIGHT, of the server's voices.")
    method: Method = "auto"
    strength: float = 1
    pitch: float = Field(0, description="In semitones.")
    keep_pitch: bool = False
    speed: float = 1
    seed: int = 0


class EncodeForm(_Form):
    format: Literal["safetensors", "npy"] = "safetensors"
    with_pitch: bool = False


class _AbandonedError(Exception):
    """The client has left."""


class _Job:
    def __init__(self, request: Request) -> None:
        self.folder: Path = request.scope["folder"]
        self.abandoned = threading.Event()

    def stored(self, upload: UploadFile) -> Path:
        if (upload.size or 0) > MAX_MEGABYTES << 20:
            raise HTTPException(413, TOO_LARGE)
        name = re.sub(r"[^\w.-]|^\.", "_", upload.filename or "upload", flags=re.ASCII)[-100:]
        (path := self.folder / uuid.uuid4().hex / name).parent.mkdir()
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        if path.suffix.lower() != ".voice" and audio.duration(path) > 60 * MAX_MINUTES:
            raise HTTPException(413, _TOO_LONG)
        return path

    def watch(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        length = 0
        for block in blocks:
            if self.abandoned.is_set():
                raise _AbandonedError
            if (length := length + len(block)) > 60 * MAX_MINUTES * RATE:  # Headers can lie.
                raise HTTPException(413, _TOO_LONG)
            yield block


Write = Callable[[Path, Path, str, Stream], None]


def _audio_suffix(name: str) -> str:
    if (suffix := "." + name.lower()) not in audio.FORMATS:
        raise InputError(f"There is no format {name!r}. Choose from {', '.join(audio.FORMATS)}.")
    return suffix


class _Queue:
    """One job runs at a time, since each takes every core."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def answer(
        self, request: Request, form: _Form, suffix: str, writer: Callable[[_Job], Write]
    ) -> Response:
        job = _Job(request)

        def work() -> Response:
            source, result = job.stored(form.file), job.folder / "result"
            writer(job)(source, result, suffix, job.watch)
            return FileResponse(result, filename=source.stem + suffix)

        async def in_turn() -> Response:
            async with self._turn:
                return await run_in_threadpool(work)

        task = asyncio.create_task(in_turn())
        while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
            if await request.is_disconnected():
                job.abandoned.set()
        try:
            return task.result()
        except _AbandonedError:
            return refusal(499, "The client left.")
        except InputError as error:
            return refusal(400, re.sub(rf"{re.escape(str(job.folder))}.\w+.", "", str(error)))


def api(studio: Studio) -> FastAPI:
    """To be mounted at /api."""
    app = FastAPI(title="wavlm2audio", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Admission)
    queue = _Queue()

    @app.exception_handler(InputError)
    def bad_input(_: Request, error: InputError) -> Response:
        return refusal(400, str(error))

    @app.exception_handler(HTTPException)
    def refused(_: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    def bad_fields(_: Request, error: RequestValidationError) -> Response:
        problems = (f"{'.'.join(map(str, p['loc'][1:]))}: {p['msg']}." for p in error.errors())
        return refusal(422, " ".join(problems))

    @app.exception_handler(Exception)
    def failed(_: Request, error: Exception) -> Response:
        return refusal(500, f"The server failed: {type(error).__name__}.")

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(pages.render("api.html", schema=app.openapi()))

    @app.post("/reconstruct", response_class=FileResponse)
    async def reconstruct(request: Request, form: Annotated[ReconstructForm, File()]) -> Response:
        """Rebuilds speech from its features."""
        options = form.model_dump(include={"track", "protocol", "with_pitch"})
        speaking = studio.vocoder(form.model).speaking(rate=parse_rate(form.rate), **options)
        return await queue.answer(request, form, _audio_suffix(form.format), lambda _: speaking)

    @app.post("/convert", response_class=FileResponse)
    async def convert(request: Request, form: Annotated[ConvertForm, File()]) -> Response:
        """Says the same words in another voice. Use only voices whose owners agree."""
        # A browser's form sends an empty file when none is chosen.
        uploads = [upload for upload in form.to if upload.filename or upload.size]
        if uploads and form.voice:
            raise InputError("Give `to` or `voice`, not both.")
        if not (uploads or form.voice or any(form.blend) or form.pitch or form.speed != 1):
            raise InputError("Give a voice as `to` or `voice`, or an edit such as `pitch`.")
        shares = [(studio.voice(n), w) for n, w in map(parse_share, filter(None, form.blend))]
        saved, rate = studio.voice(form.voice) if form.voice else None, parse_rate(form.rate)
        controls = {"track", "method", "strength", "pitch", "keep_pitch", "speed", "seed"}

        def writer(job: _Job) -> Write:
            to: Reference | None = list(map(job.stored, uploads)) or saved
            options = form.model_dump(include=controls)
            return studio.converter(form.model).speaking(to, shares, rate=rate, **options)

        return await queue.answer(request, form, _audio_suffix(form.format), writer)

    @app.post("/encode", response_class=FileResponse)
    async def encode(request: Request, form: Annotated[EncodeForm, File()]) -> Response:
        """Gives the features of speech, at 50 frames a second."""
        vocoder = studio.vocoder(form.model)

        def write(source: Path, sink: Path, suffix: str, watch: Stream) -> None:
            blocks = watch(audio.stream(source, rate=vocoder.input_rate, track=form.track))
            parts = vocoder.encode_stream(blocks, with_pitch=form.with_pitch)
            feature_files.write(sink, parts, suffix)

        return await queue.answer(request, form, f".{form.format}", lambda _: write)

    return app
