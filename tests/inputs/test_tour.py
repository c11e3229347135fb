"""Every command, on untidy files with awkward names, where any use of the network is blocked and recorded."""

import argparse
import base64
import importlib
import os
import select
import socket
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.inputs import tour, untidy
from zoo.cli.main import COMMANDS

HERE = Path(__file__).parent
REPORTS = ("run", "scores", "adapted", "grades", "stains")


def guarded(arguments, home, listener):
    """Run Python as a new user would, with no setting that switches a library's calls off. Return its attempts."""
    attempts = home / "attempts.txt"
    attempts.touch()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(map(str, (HERE / "guard", HERE.parents[1]))),
        "NETWORK_ATTEMPTS": str(attempts),
        "HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}",
        "OMP_NUM_THREADS": "1",  # Idle threads spin, which starves tests that run side by side.
        "NUMBA_DISABLE_JIT": "1",  # So few tiles are mapped sooner than UMAP compiles.
    }
    (folder := home / untidy.nfd("étude 1")).mkdir(exist_ok=True)
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    return done, attempts.read_text(), folder


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


class Page(HTMLParser):
    """What a browser would make of some HTML: its elements, and its text with that of its figures."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.drawn = set(), "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if (source := dict(attributes).get("src", "")).startswith("data:image/svg"):
            self.drawn += "".join(ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).itertext())

    def handle_data(self, data):
        self.text += data


def test_the_tour_takes_in_every_command():
    names = []
    for name in COMMANDS:
        importlib.import_module(f"zoo.cli.{name}").arguments(parser := argparse.ArgumentParser())
        actions = next((action.choices for action in parser._actions if action.dest == "action"), None)
        names += [f"{name} {action}" for action in actions] if actions else [name]
    assert "ihc hans" in names
    assert [name for name in names if not any(f"{line} ".startswith(f"{name} ") for line in tour.COMMANDS)] == []


def test_the_guard_blocks_and_records_a_child_that_hides_its_attempt(tmp_path, listener):
    child = f"import socket; socket.socket().connect({listener.getsockname()})"
    parent = ["-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"]
    done, attempts, _ = guarded(parent, tmp_path, listener)
    assert done.returncode == 0
    assert attempts.startswith("socket.connect")
    assert not was_reached(listener)
    subprocess.run([sys.executable, *parent], check=True)
    assert was_reached(listener)


@pytest.mark.slow
def test_the_guard_sees_a_command_ask_for_weights_that_are_not_cached(tmp_path, listener):
    done, attempts, _ = guarded(["-m", "zoo", "publish", "hf-hub:lab/model", "--to", "copy"], tmp_path, listener)
    assert "Could not download" in done.stderr
    assert str(listener.getsockname()[1]) in attempts
    assert not was_reached(listener)


@pytest.mark.slow
def test_every_command_works_with_no_network_and_keeps_names_as_text(tmp_path, listener):
    """One test, since each of pytest's workers would make a shared tour again."""
    done, attempts, folder = guarded(["-m", tour.__name__], tmp_path, listener)
    assert done.returncode == 0, done.stderr
    assert attempts == ""
    assert not was_reached(listener)
    out = folder / "out"

    pages = {str(path.relative_to(out)): Page(path.read_text("utf-8")) for path in out.rglob("[!.]*.html")}
    assert [name for name, page in pages.items() if page.tags & {"u", "script"}] == []
    named = {name for name, page in pages.items() if tour.NAME in page.text}
    assert named >= {*(f"{run}/report.html" for run in REPORTS), "compared/compare.html", "explored/explore.html"}
    assert any(name.startswith("grades/cases/") for name in named)
    assert all(tour.NAME[:20] in pages[name].drawn for name in ("run/report.html", "explored/explore.html"))

    markdown = MarkdownIt().enable("table")
    cards = {path: Page(markdown.render(path.read_text("utf-8"))) for path in out.rglob("README.md")}
    assert [path for path, card in cards.items() if card.tags & {"u", "em"}] == []
    for card in ("run/model", "adapted/model", "published"):
        assert all(name in cards[out / card / "README.md"].text for name in (tour.TASK, *tour.CLASSES))

    sheets = {path: [cell for row in untidy.rows_of(path) for cell in row] for path in out.rglob("[!.]*.csv")}
    assert [path for path, cells in sheets.items() if any(cell.startswith(("=", "@")) for cell in cells)] == []
    for sheet in ("slides/tiles.csv", "explored/map.csv", "grades/grades.csv", "hans/subtypes.csv"):
        assert any(cell.startswith(f"'{tour.NAME}") for cell in sheets[out / sheet])
