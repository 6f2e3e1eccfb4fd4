"""The manual's transcripts are what the commands print."""

import re
import shlex
from pathlib import Path

import pytest
from tabular import run

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md"])
def test_transcripts(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    transcripts = re.findall(r"```console\n\$ torchknn (.*?)\n(.*?)```", text, re.DOTALL)
    assert transcripts
    for command, shown in transcripts:
        result = run(*shlex.split(command))
        assert words(result.err + result.out) == words(shown)


def words(text):
    """Without the time taken, and without the layout, which depends on the screen's width."""
    return re.sub(r"[\d.]+ s on \S+|─", "", text).split()
