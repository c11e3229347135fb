"""Files that an earlier release wrote must open with the same contents, and give the same answers."""

import json
import shutil
from pathlib import Path

import pytest

import zoo
from tests.fixtures.make import contents
from zoo.models import bundle
from zoo.models.paths import local_paths

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name)
def fixture(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "copy"))


def test_there_is_a_fixture_of_each_bundle_format():
    versions = {json.loads((folder / "run/model/config.json").read_text())["format_version"] for folder in FIXTURES}
    assert versions == set(range(1, bundle.FORMAT_VERSION + 1))


def test_the_store_the_bundle_and_the_table_open_as_they_did(fixture):
    found, expected = contents(fixture), json.loads((fixture / "expected.json").read_text())
    for part in ("answers", "table"):
        columns = found.pop(part)
        for name, values in expected.pop(part).items():
            numeric = isinstance(values[0], float)
            assert columns[name] == (pytest.approx(values, rel=1e-3, abs=1e-4) if numeric else values), name
    assert found == expected


def test_the_bundle_gives_the_answers_that_its_run_stored(fixture):
    found = contents(fixture)
    now = dict(zip(found["store"]["name"], found["answers"]["label.tumour"], strict=True))
    stored = dict(zip(found["table"]["name"], found["table"]["label.tumour"], strict=True))
    assert max(stored.values()) - min(stored.values()) > 0.1
    assert {name: now[name] for name in stored} == pytest.approx(stored, abs=1e-4)


def test_the_run_is_taken_as_finished_and_can_be_compared(fixture):
    run = fixture / "run"
    before = {name: (run / name).read_bytes() for name in ("metrics.json", "model/config.json")}
    assert zoo.train(run / "recipe.yaml", fixture / "store", run).metrics == json.loads(before["metrics.json"])
    assert {name: (run / name).read_bytes() for name in before} == before
    auroc = json.loads(before["metrics.json"])["tasks"]["label"]["levels"]["tile"]["metrics"]["auroc"]["value"]
    assert f"{auroc:.3f}" in str(zoo.compare([run, shutil.copytree(run, fixture / "again")]))


def test_a_fixture_is_small_and_holds_no_path(fixture):
    files = [path for path in fixture.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 300_000
    texts = [path.read_text("utf-8") for path in files if path.suffix in (".json", ".yaml", ".csv", ".md")]
    assert list(local_paths(texts)) == []
