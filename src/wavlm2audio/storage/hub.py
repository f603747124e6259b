"""A local folder, or the cached copy of a repository on the Hugging Face hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wavlm2audio.errors import InputError


def fetch(
    source: str, names: Sequence[str], *, revision: str | None, remedy: str, beside: str = ""
) -> Path:
    """The first of `names` that `source` has, with the file `beside` it if there is one.

    `remedy` says how to point to a local copy.
    """
    local = Path(source).is_dir()
    folder = Path(source) if local else _cached(source, revision)
    present = [name for name in names if (folder / name).is_file()]
    # A commit never changes, so once its files are here they need no network.
    complete = revision and (folder / beside).exists()
    if local or (present and (complete or not _reachable(source))):
        paths = (folder / name for name in present)
    else:
        paths = (_download(source, name, beside, revision, remedy) for name in present or names)
    if not (found := next(filter(Path.is_file, paths), None)):
        raise InputError(f"{source} has no {' or '.join(names)}.")
    return found


def _cached(source: str, revision: str | None) -> Path:
    """The hub's documented place for it, which saves a fifth of a second of imports."""
    from huggingface_hub.constants import HF_HUB_CACHE

    top = Path(HF_HUB_CACHE, "--".join(["models", *source.split("/")]))
    latest = top / "refs" / "main"
    return top / "snapshots" / (revision or (latest.read_text() if latest.is_file() else "main"))


def _reachable(source: str) -> bool:
    """One quick try, where a download would go on retrying for half a minute."""
    from huggingface_hub import model_info

    with suppress(Exception):
        return bool(model_info(source, timeout=3))
    return False


def _download(source: str, name: str, beside: str, revision: str | None, remedy: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Patient(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2, "leave": False})  # type: ignore[no-untyped-call]

    wanted = list(filter(None, [name, beside]))
    try:
        folder = snapshot_download(
            source, revision=revision, allow_patterns=wanted, tqdm_class=Patient
        )
    except errors.HFValidationError as error:
        raise InputError(f"{source} is neither a folder nor a hub id.") from error
    except Exception as error:  # The hub's own, or those of whichever client it uses.
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise InputError(
                f"The hub has no {source}, or refuses it (HTTP {status}). Check its spelling. "
                f"For a private or gated one, run `hf auth login`, or {remedy}."
            ) from error
        reason = str(cause).strip().partition("\n")[0][:120]
        raise InputError(
            f"Cannot download {name} of {source} ({reason}). Try again, or get "
            f"https://huggingface.co/{source} on a connected machine, then {remedy}."
        ) from error
    return Path(folder, name)
