"""The docs' Python examples run, their commands parse, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from wavlm2audio import audio, cli
from wavlm2audio.training.recipe import Losses, Recipe, load_recipe

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/*/models/*/README.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, speech, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    audio.write("speech.wav", speech)
    if page.name == "export.md":
        Path("onnx").symlink_to(request.getfixturevalue("exported"))
    exec("\n".join(blocks(page, "python")), {})


def test_commands_parse():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"\bwavlm2audio (\w.*)", text)
    assert len(lines) > 15
    for line in lines:
        command, words = typer.main.get_command(cli.app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_the_training_page_has_every_setting_and_a_valid_recipe(tmp_path):
    page = ROOT / "docs/training.md"
    named = set(re.findall(r"`(\w+)`", page.read_text()))
    assert {*Recipe.model_fields, *Losses.model_fields} <= named
    (tmp_path / "mine.yaml").write_text(*blocks(page, "yaml"))
    assert load_recipe(tmp_path / "mine.yaml").discriminators == ("spectrogram",)


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
