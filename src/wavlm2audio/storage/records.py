"""What the commands wrote in a folder, so that they redo nothing and replace only their own.

The record is a hidden file of JSON lines beside the outputs. It holds their names, and hashes.
"""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.storage import writing

FILE = ".wavlm2audio"
FORMAT = 1

Entry = dict[str, object]


def content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


class Records:
    def __init__(self, model: str, settings: object, *, overwrite: bool) -> None:
        self._job = {"model": model, "settings": digest(settings)}
        self._overwrite, self._lock = overwrite, threading.Lock()
        self._folders: dict[Path, dict[str, list[Entry]]] = {}

    def _entries(self, target: Path) -> list[Entry]:
        with self._lock:
            if target.parent not in self._folders:
                writing.remove_leftovers(target.parent.glob(writing.LEFTOVERS))
                self._folders[target.parent] = _read(target.parent / FILE)
            return self._folders[target.parent][target.name]

    def pending(self, source: Path, target: Path) -> Entry | None:
        """What to record once `target` is written, or None if it is up to date."""
        known = self._entries(target)
        made: Entry = {"source": content_hash(source), **self._job}
        entry = {"format": FORMAT, "name": target.name, "from": digest(source.resolve()), **made}
        if self._overwrite or not os.path.lexists(target):
            return entry
        present = target.is_file() and content_hash(target)
        own = [old for old in known if old.get("output") == present]
        if any(made.items() <= old.items() for old in own):
            return None
        if not any(old.get(key) == entry[key] for old in own for key in ("from", "source")):
            origin = "was made from another file" if own else "exists, and is not as we wrote it"
            raise InputError(f"{target} {origin}. Choose another output, or add --overwrite.")
        return entry

    @contextmanager
    def writing(self, target: Path, entry: Entry) -> Iterator[Path]:
        """The entry goes in before the file, so that no kill leaves an output unrecorded."""
        with writing.atomic(target) as scratch:
            yield scratch
            line = json.dumps(entry | {"output": content_hash(scratch)})
            with self._lock, target.with_name(FILE).open("a", encoding="ascii") as file:
                writing.lock(file, wait=True)  # Appending is not atomic across machines.
                file.write(f"\n{line}")


def _read(path: Path) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = defaultdict(list)
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, KeyError, TypeError):  # A line that a kill cut short.
            entry = json.loads(line)
            entries[entry["name"]].append(entry)
    return entries
