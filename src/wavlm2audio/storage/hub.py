"""A local folder, or the cached copy of a repository on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wavlm2audio.errors import InputError


def fetch(
    source: str, names: Sequence[str], *, revision: str | None, remedy: str, beside: str = ""
) -> Path:
    """The first of `names` that `source` has, with the file `beside` it if there is one.

    `remedy` says how to point to a local copy.
    """
    if Path(source).is_dir():
        paths = (Path(source, name) for name in names)
    else:
        names = _cached(source, names, revision) or names
        paths = (_download(source, name, beside, revision, remedy) for name in names)
    if not (found := next(filter(Path.is_file, paths), None)):
        raise InputError(f"{source} has no {' or '.join(names)}.")
    return found


def _cached(source: str, names: Sequence[str], revision: str | None) -> list[str]:
    from huggingface_hub import errors, try_to_load_from_cache, utils

    try:
        utils.validate_repo_id(source)  # type: ignore[attr-defined]
    except errors.HFValidationError as error:
        raise InputError(f"{source} is neither a folder nor a hub id.") from error
    found = (try_to_load_from_cache(source, name, revision=revision) for name in names)
    return [name for name, path in zip(names, found, strict=True) if isinstance(path, str)]


def _download(source: str, name: str, beside: str, revision: str | None, remedy: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Patient(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2, "leave": False})  # type: ignore[no-untyped-call]

    wanted = list(filter(None, [name, beside]))
    # A commit never changes, so once its files are here they need no network.
    here = bool(revision) and _cached(source, wanted, revision) == wanted
    try:
        folder = snapshot_download(
            source,
            revision=revision,
            allow_patterns=wanted,
            local_files_only=here,
            tqdm_class=Patient,
        )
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
