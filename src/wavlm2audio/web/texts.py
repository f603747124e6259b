"""What the app says of itself."""

from collections.abc import Sequence

from wavlm2audio.evaluation.listening import SECONDS
from wavlm2audio.web.studio import MAX_MEGABYTES, MAX_MINUTES

INTRODUCTION = """# wavlm2audio
Hear what a speech model's features keep of a recording, or have it said in another voice."""
CONVERSION = """Says the same words in another voice. A minute of that voice is best, and 10 s will
do. With no voice, it changes only the pitch and the speed. Use only voices whose owners agree."""
LIMITS = f"""Pictures and scores cover the first {SECONDS} s. Spectrograms run from 0 to 8 kHz, and
pitch from 50 to 500 Hz, with the original's in grey. Likeness to the wanted voice is measured on
the recordings that the converter heard, which flatters it. Up to {MAX_MEGABYTES} MB and
{MAX_MINUTES} minutes a file. Nothing leaves this machine, and files are removed after
{{minutes}} minutes."""
METHODS = [
    ("auto: the best of these", "auto"),
    ("attention: a trained network draws on the voice's own sounds", "attention"),
    ("knn: copies the voice's nearest sounds", "knn"),
    ("linear: reshapes the speaker's own sounds", "linear"),
    ("flow: generates the sounds anew", "flow"),
]
_MODELS = {
    "fidelity": "reads the encoder's first layer, and comes closest to the original",
    "latent": "reads the deeper layers that other models predict, and sounds rougher",
}


def reconstruction(models: Sequence[str]) -> str:
    known = " ".join(f"**{name}** {_MODELS[name]}." for name in models if name in _MODELS)
    return (
        f"Turns speech into features, and the features back into speech, with each model. {known}"
    )
