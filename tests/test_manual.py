"""What the manual shows must work: its links, its commands' options, and its case ids."""

import re
import shlex

import pytest
import typer.main

from command import ROOT
from gemmwatch import parse_id
from gemmwatch.cli.app import app
from gemmwatch.ops.op_table import OPS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

_BLOCK = re.compile(r"^ *```\w*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", _BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def commands(page):
    """The arguments of each `gemmwatch` command, and of the nox sessions that pass theirs on."""
    text = page.read_text()
    lines = [line for block in _BLOCK.findall(text) for line in block.splitlines()]
    for line in lines + re.findall(r"`([^`]+)`", _BLOCK.sub("", text)):
        line = re.sub(r"nox -s bench-(\S+)( --(?= ))?", r"gemmwatch run --host \1", line)
        line = line.replace("nox -s bisect --", "gemmwatch bisect")
        if found := re.search(r"(?:^|\$ |next: )gemmwatch ([a-z-].*)", line):
            words = shlex.split(re.sub(r"[][|]", " ", found[1]), comments=True)
            yield words[: words.index("--")] if "--" in words else words


@each_page
def test_every_link_leads_to_a_page_and_a_heading_of_its_own(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchors(target).count(anchor) == 1, (file, anchor)


@each_page
def test_every_command_exists_and_takes_its_options(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        for word in words:
            if word.startswith("--"):
                known = [name for each in command.params for name in each.opts]
                assert word in [*known, "--help"], words
            elif hasattr(command, "commands"):
                command = command.commands[word]
        if len(words) > 2:  # a whole command, and not its name alone
            needed = [it.opts[0] for it in command.params if it.required]
            assert [name for name in needed if name[0] == "-" and name not in words] == [], words


@each_page
def test_every_case_id_is_valid(page):
    for id in re.findall(rf"\b(?:{'|'.join(OPS)}):\w+=[^\s`|\"]+", page.read_text()):
        parse_id(id)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[2:]}
