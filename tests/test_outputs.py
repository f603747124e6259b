"""What a folder job replaces, skips and leaves behind."""

import os
import signal

import pytest
from support import RATE, fail, started, succeed, wait_until

from wavlm2audio import audio
from wavlm2audio.storage import writing


@pytest.fixture
def clips(speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, start in (("day1/a.mp3", 0), ("day1/b.mp3", 9000), ("day2/a.mp3", 20_000)):
        audio.write(name, speech[start : start + RATE // 2])
    return tmp_path


def stamps(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("[!.]*")}


def test_a_file_that_we_did_not_write_is_replaced_only_on_request(clips, speech):
    audio.write(original := clips / "day1/a.wav", speech)
    before = original.read_bytes()
    assert "--overwrite" in fail("reconstruct", "day1/a.mp3", "-o", "day1")
    assert original.read_bytes() == before
    succeed("reconstruct", "day1/a.mp3", "-o", "day1", "--overwrite")
    assert len(audio.read(original)) == RATE // 2


def test_an_earlier_batch_and_an_edited_output_are_kept(clips, speech):
    succeed("reconstruct", "day1", "-o", "out")
    audio.write("out/b.wav", speech)
    before = stamps(clips / "out")
    assert "made from another file" in fail("reconstruct", "day2", "-o", "out")
    assert "not as we wrote it" in fail("reconstruct", "day1", "-o", "out")
    assert stamps(clips / "out") == before


def test_only_what_has_changed_is_done_again(clips, speech):
    def redone(*options, source="day1"):
        before = stamps(clips / "out")
        succeed("reconstruct", source, "-o", "out", *options)
        return sorted(name for name, _ in stamps(clips / "out").items() - before.items())

    assert redone() == ["a.wav", "b.wav"]
    assert redone() == []
    audio.write("day1/b.mp3", speech[:4000])
    assert redone() == ["b.wav"]
    assert redone("--protocol", "published") == ["a.wav", "b.wav"]
    assert redone() == ["a.wav", "b.wav"]
    assert redone(source=(clips / "day1").rename("moved")) == []
    assert redone("--model", "latent", source="moved") == ["a.wav", "b.wav"]


def test_another_voice_is_converted_again(clips, speech):
    made = []
    for part in (speech[: 2 * RATE], speech[2 * RATE :]):
        audio.write("voice.wav", part)
        succeed("convert", "day2", "--to", "voice.wav", "-o", "out")
        made.append((clips / "out/a.wav").read_bytes())
    assert made[0] != made[1]


def test_a_killed_job_goes_on_and_clears_up(clips, speech):
    audio.write("day1/long.wav", iter([speech] * 6))
    with started("encode", "day1", "-o", "out") as process:
        wait_until(
            lambda: len(stamps(clips / "out")) == 2 and any(clips.glob("out/*.part")), process
        )
        process.send_signal(signal.SIGKILL)
    assert any(clips.glob("out/*.part"))
    with writing.atomic(clips / "out/other") as in_use:
        assert "2 of 3 files were already done" in succeed("encode", "day1", "-o", "out").err
        assert list(clips.glob("out/*.part")) == [in_use]


def test_modes_are_respected(clips):
    (output := clips / "a.wav").write_text("old")
    output.chmod(0o444)
    assert "read-only" in fail("reconstruct", "day1/a.mp3", "-o", output)
    output.chmod(0o600)
    succeed("reconstruct", "day1/a.mp3", "-o", output)
    assert (output.stat().st_mode & 0o777, len(audio.read(output))) == (0o600, RATE // 2)


def test_an_output_inside_the_input_and_loops_of_links(clips):
    os.symlink("knot", "day1/knot")
    os.symlink(".", "day1/again")
    for _ in range(2):
        printed = succeed("reconstruct", "day1", "-o", "day1/out").err
        assert "day1/knot" in printed
        assert "day1/again" in printed
    assert sorted(stamps(clips / "day1/out")) == ["a.wav", "b.wav"]
