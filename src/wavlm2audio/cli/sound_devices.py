"""Microphones and speakers, through PortAudio."""

import math
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.errors import InputError
from wavlm2audio.inference.relay import Relay, resampler
from wavlm2audio.progress import console

_BUFFER_SECONDS = 0.02
_BEHIND_SECONDS = 0.3


@contextmanager
def _portaudio() -> Iterator[Any]:
    try:
        import sounddevice
    except OSError as error:
        raise InputError(f"{error}. On Debian or Ubuntu: apt install libportaudio2") from error
    try:
        yield sounddevice
    except sounddevice.PortAudioError as error:
        raise InputError(f"A sound device failed: {error}. See --list-devices.") from error


def listing() -> str:
    with _portaudio() as sounddevice:
        return str(sounddevice.query_devices()) or "There are no sound devices."


def find(name: str | None, kind: str) -> dict[str, Any]:
    with _portaudio() as sounddevice:
        try:
            return dict(
                sounddevice.query_devices(int(name) if name and name.isdigit() else name, kind)
            )
        except ValueError as error:
            raise InputError(
                f"{error}. See --list-devices. With PulseAudio or PipeWire, choose `pulse`, and "
                f"name the device in {'PULSE_SOURCE' if kind == 'input' else 'PULSE_SINK'}."
            ) from error


def _meter(level: float) -> str:
    return f"{max(-99, 20 * math.log10(level + 1e-9)):3.0f} dB"


def run(
    push: Callable[[Samples], Samples],
    rates: tuple[int, int],
    devices: tuple[dict[str, Any], dict[str, Any]],
    *,
    held: float,
    margin: float,
) -> None:
    """Until Ctrl-C. `push` has these rates in and out, and holds back `held` seconds."""
    heard, played = (device["default_samplerate"] for device in devices)
    into, out_of = resampler(heard, rates[0]), resampler(rates[1], played)
    relay = Relay(lambda block: out_of(push(into(block))), heard, played, margin)

    def record(block: Any, _frames: int, _time: object, flags: Any) -> None:
        relay.dropouts += bool(flags)
        relay.record(block.mean(1))

    def play(block: Any, frames: int, _time: object, flags: Any) -> None:
        relay.dropouts += bool(flags)
        block[:] = relay.play(frames)[:, None]

    def opened(kind: Any, device: dict[str, Any], channels: int, callback: object) -> Any:
        rate = device["default_samplerate"]
        size = round(rate * _BUFFER_SECONDS)
        channels = min(2, channels)  # A microphone may be on either side of a stereo input.
        return kind(rate, size, device["index"], channels, "float32", "low", callback=callback)

    with (
        _portaudio() as audio,
        opened(audio.OutputStream, devices[1], devices[1]["max_output_channels"], play) as speaker,
        opened(
            audio.InputStream, devices[0], devices[0]["max_input_channels"], record
        ) as microphone,
        console.status("", refresh_per_second=4) as status,
    ):
        delay, warned = held + margin + microphone.latency + speaker.latency, False
        console.print(f"Converting, with a delay of about {delay * 1000:.0f} ms. Ctrl-C stops.")
        try:
            while True:
                relay.work()
                now = delay - margin + relay.buffered_seconds
                status.update(
                    f"In {_meter(relay.input_level)}, out {_meter(relay.output_level)}, "
                    f"delay {now * 1000:.0f} ms, dropouts {relay.dropouts}"
                )
                if relay.dropped_seconds > _BEHIND_SECONDS and not warned:
                    console.print(
                        "This machine is not keeping up, so some speech is dropped. "
                        "Close other programs, or raise --latency."
                    )
                    warned = True
        except queue.Empty as error:
            raise InputError("The input device has stopped.") from error
        except KeyboardInterrupt:
            console.print(f"Stopped, after {relay.dropouts} dropouts.")
