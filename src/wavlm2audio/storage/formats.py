"""What every stored format shares: a version, and one message for a damaged file."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from wavlm2audio.errors import InputError

_DAMAGE = (
    *(SafetensorError, ValueError, LookupError, TypeError),
    *(AttributeError, ArithmeticError, EOFError, RuntimeError),
)


def check_version(path: Path | str, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} has format {found}, from a newer release. Upgrade wavlm2audio.")


@contextmanager
def reading(path: Path | str, kind: str, *damage: type[Exception]) -> Iterator[None]:
    """Turns whatever a damaged file makes its library raise into one line."""
    caught = damage or _DAMAGE
    try:
        yield
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, holds code as well as tensors, "
            "or has the format of torch before 1.6, which cannot be read safely."
        ) from error
    except caught as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        reason = " ".join(reason.split())[:240]
        raise InputError(f"{path}: not {kind}, or damaged ({reason})") from error
