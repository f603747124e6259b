"""Draws docs/spectrograms.jpg: python -m benchmarks.picture"""

from matplotlib.figure import Figure

from wavlm2audio import Vocoder, audio, demo_clip
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.reports.pages import RANGE_DB, decibels

original = audio.read(demo_clip())
clips = {"Original": original}
for name in ("fidelity", "latent"):
    clips[f"Rebuilt by {name}"] = Vocoder.load(name).reconstruct(original, RATE)

figure = Figure((10, 5.6), layout="constrained")
panels, extent = figure.subplots(len(clips), sharex=True), (0, len(original) / RATE, 0, RATE / 2000)
for panel, title, levels in zip(panels, clips, decibels(*clips.values()), strict=True):
    panel.imshow(
        levels, "magma", vmin=-RANGE_DB, vmax=0, aspect="auto", origin="lower", extent=extent
    )
    panel.set_title(title, loc="left")
    panel.set_ylabel("kHz")
panels[-1].set_xlabel("Seconds")
figure.savefig("docs/spectrograms.jpg")
