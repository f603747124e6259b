"""The Gradio app: its layout, and the folder that holds its files."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from wavlm2audio import audio, demo_clip
from wavlm2audio.conversion.controls import Controls
from wavlm2audio.dsp.waveform import RATE, resample
from wavlm2audio.errors import InputError
from wavlm2audio.reports import pages
from wavlm2audio.settings import Method
from wavlm2audio.speaking import parse_rate
from wavlm2audio.web import texts
from wavlm2audio.web.api import api
from wavlm2audio.web.desk import Desk, status
from wavlm2audio.web.expiry import expiring
from wavlm2audio.web.jobs import Jobs, Report, Result
from wavlm2audio.web.local import local_app
from wavlm2audio.web.studio import MAX_MEGABYTES, Studio

_KEPT_MINUTES = 15
_PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
_RATES = [("The input's", "input"), ("16 kHz", str(RATE))]

Action = Callable[..., list[Result]]  # Takes a `Report`, then its inputs' values.


@contextmanager
def studio_app(studio: Studio) -> Iterator[FastAPI]:
    """Gradio serves whatever is in its folder, which by default all of a machine's apps share."""
    with (
        tempfile.TemporaryDirectory(prefix="wavlm2audio-") as folder,
        expiring(Path(folder), 60 * _KEPT_MINUTES),
        ThreadPoolExecutor(1) as worker,  # Each job takes every core.
    ):
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        (results := Path(folder, "results")).mkdir()
        app = local_app()
        app.mount("/api", api(studio))
        app.mount("/results", StaticFiles(directory=results))
        page = _Page(Jobs(studio, results), lambda: Desk(worker, Path(folder)))
        try:
            yield gr.mount_gradio_app(
                app,
                page.blocks,
                "/",
                allowed_paths=[],
                max_file_size=f"{MAX_MEGABYTES}mb",
                footer_links=[],
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                head=pages.render("app-head.html"),
            )
        finally:
            page.leave(None)


def _speech(path: str | None) -> Path:
    if not path:
        raise InputError("Upload or record speech first, or use the example.")
    return Path(path)


def _paths(files: Sequence[str] | None) -> list[Path]:
    return list(map(Path, files or ()))


def _files(label: str, *, several: bool = False) -> gr.File:
    """Any kind of file, with a microphone that adds to it."""
    with gr.Column():
        files = gr.File(label=label, file_count="multiple" if several else "single", height=130)
        with gr.Accordion("Or record it", open=False):
            microphone = gr.Audio(
                sources=["microphone"], type="filepath", show_label=False, buttons=[]
            )

    def added(recording: str | None, present: Any) -> Any:
        if not (recording and several):
            return recording or present
        return [*filter(os.path.exists, present or ()), recording]

    microphone.stop_recording(added, [microphone, files], files, **_PRIVATE)
    return files


class _Page:
    def __init__(self, jobs: Jobs, new_desk: Callable[[], Desk]) -> None:
        self.jobs, self.new_desk = jobs, new_desk
        self.desks: dict[tuple[str | None, str], Desk] = {}  # By visitor and tab.
        self.blocks = gr.Blocks(title="wavlm2audio", analytics_enabled=False)
        with self.blocks:
            gr.Markdown(texts.INTRODUCTION)
            with gr.Tab("Reconstruct"):
                self._reconstruct_tab()
            with gr.Tab("Convert"):
                self._convert_tab()
            gr.Markdown(texts.LIMITS.format(minutes=_KEPT_MINUTES))
            self.blocks.unload(self.leave)

    def leave(self, request: gr.Request | None) -> None:
        """With no request, everybody does."""
        for key in list(self.desks):
            if request is None or key[0] == request.session_hash:
                self.desks.pop(key).cancel()

    def _example(self, name: str, speed: float = 1) -> str:
        path = self.jobs.place(name, ".flac")
        audio.write(path, resample(audio.read(demo_clip()), RATE * speed))
        return str(path)

    def _reconstruct_tab(self) -> None:
        gr.Markdown(texts.reconstruction(list(self.jobs.studio.vocoders)))
        speech = _files("Speech, as audio or video")
        gr.Button("Use an example").click(
            lambda: self._example("example"), None, speech, **_PRIVATE
        )
        rate = gr.Radio(_RATES, value="input", label="Sample rate of the result")

        def reconstruct(report: Report, source: str | None, wanted: str) -> list[Result]:
            return self.jobs.reconstruct(_speech(source), parse_rate(wanted), report)

        self._actions(speech, {"Reconstruct speech": (reconstruct, [speech, rate])})

    def _convert_tab(self) -> None:
        gr.Markdown(texts.CONVERSION)
        with gr.Row():
            speech = _files("Speech, as audio or video")
            voice = _files("Wanted voice: recordings, or a .voice file", several=True)
        gr.Button("Use an example").click(
            lambda: (self._example("example"), [self._example("deeper-voice", 0.75)]),
            *(None, [speech, voice]),
            **_PRIVATE,
        )
        with gr.Row():
            settings: list[Any] = [
                gr.Slider(0, 1, 1, step=0.05, label="Strength", info="0 keeps the speaker's voice"),
                gr.Slider(-12, 12, 0, step=0.5, label="Pitch", info="Semitones up or down"),
                gr.Slider(0.5, 2, 1, step=0.05, label="Speed", info="2 is twice as fast"),
            ]
        with gr.Accordion("More settings", open=False):
            settings += [
                gr.Radio(texts.METHODS, value="auto", label="Method"),
                gr.Checkbox(label="Keep the speaker's own pitch, as for a song"),
                gr.Radio(_RATES, value="input", label="Sample rate of the result"),
                _files("A second voice to mix in", several=True),
                gr.Slider(0, 1, 0.5, step=0.05, label="Share of the second voice"),
            ]

        def convert(
            report: Report,
            source: str | None,
            wanted: list[str] | None,
            strength: float,
            pitch: float,
            speed: float,
            method: Method,
            keep_pitch: bool,
            rate: str,
            blended: list[str] | None,
            share: float,
        ) -> list[Result]:
            controls = Controls(method, strength, pitch=pitch, keep_pitch=keep_pitch, speed=speed)
            given = _speech(source), _paths(wanted), _paths(blended)
            return self.jobs.convert(*given, share, controls, parse_rate(rate), report)

        def save(report: Report, wanted: list[str] | None) -> list[Result]:
            return self.jobs.save_voice(_paths(wanted), report)

        actions = {
            "Convert voice": (convert, [speech, voice, *settings]),
            "Save the voice": (save, [voice]),
        }
        self._actions(speech, actions)  # type: ignore[arg-type]

    def _actions(self, speech: gr.File, actions: dict[str, tuple[Action, list[Any]]]) -> None:
        """A tab's buttons, with its status just under them, and its results."""
        tab = next(iter(actions))
        with gr.Row():
            kinds: Any = "primary", "secondary"
            buttons = [
                gr.Button(label, variant=kind, elem_classes="starts")
                for label, kind in zip(actions, kinds, strict=False)
            ]
            cancel = gr.Button("Cancel")
        outputs = [gr.HTML(status(), padding=False), gr.HTML(padding=False)]

        def desk(request: gr.Request) -> Desk:
            return self.desks.setdefault((request.session_hash, tab), self.new_desk())

        def starter(action: Action) -> Callable[..., Iterator[list[Any]]]:
            def start(request: gr.Request, *values: Any) -> Iterator[list[Any]]:
                for text, results in desk(request).run(lambda report: action(report, *values)):
                    yield [text, results or gr.skip()]

            return start

        def stop(request: gr.Request) -> None:
            desk(request).cancel()

        for button, (action, inputs) in zip(buttons, actions.values(), strict=True):
            at_once: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None}
            button.click(starter(action), inputs, outputs, **at_once, **_PRIVATE)
        gr.on([cancel.click, speech.clear], stop, concurrency_limit=None, **_PRIVATE)
        # In the browser, since the server's answer could come after the next job's, and erase it.
        speech.change(None, None, outputs[0], js=f"() => {json.dumps(status())}")
