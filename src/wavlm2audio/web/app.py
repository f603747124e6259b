"""The Gradio app: its layout, and the folder that holds its files."""

import html
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import gradio as gr
from fastapi import FastAPI

from wavlm2audio import audio
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation.listening import SECONDS
from wavlm2audio.settings import Method
from wavlm2audio.web.api import api
from wavlm2audio.web.local import local_app
from wavlm2audio.web.studio import MAX_MEGABYTES, MAX_MINUTES, Result, Studio

_KEPT_MINUTES = 15
_INTRODUCTION = f"""# wavlm2audio
Up to {MAX_MEGABYTES} MB and {MAX_MINUTES} minutes a file. Nothing leaves this machine. Uploads and
results are removed after {_KEPT_MINUTES} minutes, and when the app stops."""
_LEGEND = f"""Pictures and scores cover the first {SECONDS} s. Spectrograms run from 0 to 8 kHz, and
pitch from 50 to 500 Hz, with the original's in grey."""
_STYLE = """
.result { --accent: var(--color-accent); }
.result img { width: 100%; height: 170px; margin: 0; }
.result svg { width: 100%; }
"""


@contextmanager
def studio_app(studio: Studio) -> Iterator[FastAPI]:
    """Gradio serves whatever is in its folder, which by default all of a machine's apps share."""
    with tempfile.TemporaryDirectory(prefix="wavlm2audio-") as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        app = local_app()
        app.mount("/api", api(studio))
        yield gr.mount_gradio_app(
            app,
            _page(studio, Path(folder)),
            "/",
            allowed_paths=[],
            max_file_size=f"{MAX_MEGABYTES}mb",
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=_STYLE,
        )


def _recording(label: str) -> gr.Audio:
    return gr.Audio(label=label, sources=["upload", "microphone"], type="filepath", buttons=[])


def _columns(labels: Sequence[str]) -> list[Any]:
    outputs: list[Any] = []
    with gr.Row():
        for label in labels:
            with gr.Column():
                player = gr.Audio(label=label, interactive=False, buttons=["download"])
                outputs += [player, gr.HTML(padding=False)]
    gr.Markdown(_LEGEND)
    return outputs


def _given(path: str | None, what: str) -> Path:
    if not path:
        raise InputError(f"Upload or record {what} first.")
    return Path(path)


def _page(studio: Studio, folder: Path) -> gr.Blocks:
    def shown(names: Sequence[str], job: Callable[[], list[Result]]) -> list[str]:
        values, place = [], folder / uuid.uuid4().hex
        try:
            for index, (name, result) in enumerate(zip(names, job(), strict=True)):
                path = place / str(index) / f"{Path(name).name}.wav"
                audio.write(path, result.samples)
                values += [str(path), result.html]
        except (InputError, OSError) as error:
            raise gr.Error(html.escape(str(error)), duration=None, print_exception=False) from error
        return values

    def reconstruct(speech: str | None, progress: gr.Progress = gr.Progress()) -> list[str]:  # noqa: B008
        names = ["original", *studio.vocoders]
        return shown(names, lambda: studio.reconstruct(_given(speech, "speech"), progress))

    def convert(
        speech: str | None,
        voice: str | None,
        method: Method,
        strength: float,
        progress: gr.Progress = gr.Progress(),  # noqa: B008
    ) -> list[str]:
        def job() -> list[Result]:
            paths = _given(speech, "speech"), _given(voice, "the wanted voice")
            return studio.convert(*paths, method, strength, progress)

        return shown(["original", "converted"], job)

    def on_click(
        label: str, job: Callable[..., list[str]], inputs: list[Any], names: list[str]
    ) -> None:
        button, outputs = gr.Button(label, variant="primary"), _columns(names)
        # An earlier result must not pass for that of a file which failed.
        cleared = button.click(
            lambda: [None] * len(outputs), None, outputs, api_visibility="private"
        )
        cleared.then(job, inputs, outputs, concurrency_id="models", show_progress_on=outputs[-2])

    lifetime = 2 * _KEPT_MINUTES, 60 * _KEPT_MINUTES  # Seconds between sweeps, and of life.
    page = gr.Blocks(title="wavlm2audio", analytics_enabled=False, delete_cache=lifetime)
    with page:
        gr.Markdown(_INTRODUCTION)
        with gr.Tab("Reconstruct"):
            on_click(
                "Reconstruct speech",
                reconstruct,
                [_recording("Speech")],
                ["Original", *studio.vocoders],
            )
        with gr.Tab("Convert"):
            gr.Markdown("Convert only voices whose owners agree. A minute of reference is best.")
            with gr.Row():
                inputs: list[Any] = [_recording("Speech"), _recording("Wanted voice")]
            with gr.Row():
                inputs.append(gr.Radio(list(get_args(Method)), value="auto", label="Method"))
                inputs.append(gr.Slider(0, 1, 1, step=0.05, label="Strength"))
            on_click("Convert voice", convert, inputs, ["Original", "Converted"])
    return page
