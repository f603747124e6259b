"""Files from a local folder or a repository on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from wavlm2audio.errors import InputError


def fetch(source: str, names: Sequence[str], *, revision: str | None, remedy: str) -> Path:
    """The first of `names` that `source` has. `remedy` says how to point to a local copy."""
    path = find(source, names, revision=revision, remedy=remedy)
    if path is None:
        raise InputError(f"{source} has no {' or '.join(names)}.")
    return path


def find(source: str, names: Sequence[str], *, revision: str | None, remedy: str) -> Path | None:
    """Like `fetch`, but None where the source has none of the files."""
    if Path(source).is_dir():
        return next((p for name in names if (p := Path(source, name)).is_file()), None)

    import huggingface_hub
    from huggingface_hub import errors

    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(source, name, revision=revision))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.HFValidationError as error:
            raise InputError(f"{source} is neither a folder nor a hub id.") from error
        except OSError as error:
            # Offline, the cache may hold a later name of the list.
            for other in names:
                cached = huggingface_hub.try_to_load_from_cache(source, other, revision=revision)
                if isinstance(cached, str):
                    return Path(cached)
            raise InputError(
                f"Cannot download {name} of {source}: get https://huggingface.co/{source} "
                f"on a connected machine, then {remedy}."
            ) from error
    return None
