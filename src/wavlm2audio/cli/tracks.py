"""The pitch tracks that `decode --pitch` names."""

from pathlib import Path
from typing import Any

import numpy as np

from wavlm2audio import Vocoder, audio
from wavlm2audio.corpus import pairing
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.inference.streams import tracked
from wavlm2audio.model.module import NO_PITCH
from wavlm2audio.storage import feature_files
from wavlm2audio.storage.folders import Plan


class Tracks:
    def __init__(self, given: Path | None, plan: Plan, output: Path, vocoder: Vocoder) -> None:
        self._files: dict[Path, Path] = {}
        if given and not vocoder.takes_pitch:
            raise InputError(NO_PITCH)
        if given and not given.is_dir() and len(plan.pairs) == 1:
            self._files = {plan.paths[0]: given}
        elif given:
            top = output.parent if plan.named else output
            clips = [
                Clip(path, target.relative_to(top).as_posix(), "") for path, target in plan.pairs
            ]
            found = pairing.files(given, {*feature_files.ARRAYS, *audio.SUFFIXES})
            paired = pairing.pair(clips, found)[0]
            if alone := [clip.file for clip in clips if clip.name not in paired]:
                raise InputError(
                    f"{given} has no pitch for {len(alone)} inputs, such as {alone[0]}."
                )
            self._files = {clip.file: paired[clip.name] for clip in clips}
        self.stamps = [(path, path.stat().st_mtime_ns) for path in self._files.values()]

    def of(self, source: Path) -> Any:
        if not (path := self._files.get(source)):
            return None
        if path.suffix.lower() in feature_files.ARRAYS:
            return np.nan_to_num(feature_files.map_array(path))  # librosa's mark for unvoiced.
        return np.concatenate(list(tracked(audio.stream(path))))
