import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import zoo
from tests import tiny
from tests.loopback_hub import contents, holding, serving
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.models import catalogue
from zoo.models.bundle import read_bundle, write_bundle
from zoo.models.paths import local_paths
from zoo.reports.cards import write_card

OWN_FILES = {"config.json", "model.safetensors", "README.md"}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Every test here has the loopback Hub, so that a mistake could reach no other."""
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path / "cache") as server:
        monkeypatch.setenv("WANDB_MODE", "offline")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        yield server


@pytest.fixture(scope="module")
def stored():
    return tiny.model(licence="mit")


@pytest.fixture
def model(stored, tmp_path):
    stored.save(folder := tmp_path / "run" / "model")
    write_card(folder)
    (folder / "patients.csv").write_text("patient\nP-007\n")
    return folder


def test_a_folder_gets_the_bundles_own_files_and_no_others(model, hub, capsys):
    assert main(["publish", str(model), "--to", "lab/idh"]) == 0  # Shaped like a Hub name, and still a folder.
    assert contents(Path("lab/idh")) == {name: (model / name).read_bytes() for name in OWN_FILES}
    assert "Nothing was uploaded" in capsys.readouterr().out
    assert hub.requests == []


def test_publishing_again_replaces_the_whole_model_and_keeps_other_files(model, stored):
    replace(stored, extras={"more.safetensors": b""}).save(Path("first"))
    zoo.publish("first", "out")
    Path("out/notes.txt").write_text("mine")
    assert zoo.publish(model, "out").checksum == read_bundle("out").checksum == read_bundle(model).checksum
    assert set(contents(Path("out"))) == OWN_FILES | {"notes.txt"}


def test_a_folder_of_someone_elses_is_left_alone(model):
    Path("README.md").write_text("mine")
    with pytest.raises(ZooError, match="did not make"):
        zoo.publish(model, ".")
    assert Path("README.md").read_text() == "mine"


@pytest.mark.parametrize(
    "to",
    [
        "hf:lab/idh",
        "hf://lab/idh",
        "HF-HUB:lab/idh",
        "huggingface.co/lab/idh",
        "",
        "hf-hub:idh",
        "hf-hub:a/b@v1",
        "wandb:x",
    ],
)
def test_an_unclear_destination_is_refused(model, hub, to):
    with pytest.raises(ZooError, match=r"Cannot tell where|is no (Hub|W&B)"):
        zoo.publish(model, to)
    assert (hub.requests, [path.name for path in Path().iterdir()]) == ([], ["run"])


def test_public_is_refused_for_a_folder(model):
    with pytest.raises(ZooError, match="--public is for"):
        zoo.publish(model, "lab/idh", public=True)


def test_an_upload_is_private_and_loads_back_by_its_pinned_name(model, hub, monkeypatch):
    published = zoo.publish(model, "hf-hub:lab/idh")
    repository = hub.repositories["lab/idh"]
    assert repository.private
    assert set(repository.files) == OWN_FILES | {".gitattributes"}
    assert 'zoo.load("hf-hub:lab/idh")\n' in repository.files["README.md"].decode()
    assert published.location == f"hf-hub:lab/idh@{repository.head}"
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ZooError, match="hf auth login"):
        zoo.load(published.location)
    repository.private = False
    tables = [zoo.load(name, precision="fp32").predict(tiny.noise(2)) for name in (model, published.location)]
    assert tables[0].equals(tables[1])


def test_a_public_repository_gets_nothing_unless_asked(model, hub):
    before = holding(hub, "lab/idh", {}, private=False)
    with pytest.raises(ZooError, match="is public, so nothing was uploaded"):
        zoo.publish(model, "hf-hub:lab/idh")
    assert (hub.repositories["lab/idh"].head, hub.blobs) == (before, {})
    assert "PUBLIC" in str(zoo.publish(model, "hf-hub:lab/idh", public=True))


def test_public_makes_a_new_repository_public_and_leaves_an_old_one_private(model, hub):
    holding(hub, "lab/old", {}, private=True)
    assert "stays private" in str(zoo.publish(model, "hf-hub:lab/old", public=True))
    zoo.publish(model, "hf-hub:lab/new", public=True)
    assert {name: each.private for name, each in hub.repositories.items()} == {"lab/old": True, "lab/new": False}


def test_an_upload_replaces_our_earlier_model_and_no_other(model, stored, hub):
    replace(stored, extras={"more.safetensors": b"1"}).save(Path("first"))
    zoo.publish("first", "hf-hub:lab/idh")
    zoo.publish(model, "hf-hub:lab/idh")
    assert set(hub.repositories["lab/idh"].files) == OWN_FILES | {".gitattributes"}
    before = holding(hub, "lab/timm", {"config.json": b"{}"}, private=True)
    with pytest.raises(ZooError, match="one of ours"):
        zoo.publish(model, "hf-hub:lab/timm")
    assert hub.repositories["lab/timm"].head == before


def test_with_no_login_the_message_says_how_to_log_in(model, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ZooError, match="hf auth login"):
        zoo.publish(model, "hf-hub:lab/idh")


def test_the_printed_entry_puts_a_labs_model_in_the_catalogue(model, hub, tmp_path, monkeypatch):
    published = zoo.publish(model, "hf-hub:lab/net.idh")
    monkeypatch.setattr(catalogue, "checkpoints", lambda: tmp_path)
    Path("catalogue.yaml").write_text(published.entry)
    hub.requests.clear()
    row = zoo.list_models().iloc[0]
    assert (row["name"], row["status"], row["tasks"]) == ("net.idh", "trained", {"label": ("normal", "tumour")})
    assert hub.requests == []
    assert zoo.load("net.idh").checksum == read_bundle(model).checksum
    Path("catalogue.yaml").write_text(published.entry.replace(published.checksum, "0" * 64))
    with pytest.raises(ZooError, match="checksum differs"):
        zoo.load("net.idh")


@pytest.mark.parametrize("place", ["card", "config", "weights", "tensors"])
def test_a_local_path_or_a_broken_model_stops_an_upload_before_it_starts(model, stored, hub, place):
    if place == "card":
        (model / "README.md").write_text("Trained on /home/someone/slides.")
    elif place == "config":
        stored.with_config(provenance={"credit": "C:\\Users\\someone\\slides"}).save(model)
    elif place == "weights":
        (model / "model.safetensors").write_bytes(b"")
    else:
        stored.with_part("encoders.0.bn1", {}).save(model)
    with pytest.raises(ZooError, match=r"local path .*someone|truncated|do not fit"):
        zoo.publish(model, "hf-hub:lab/idh")
    assert hub.requests == []


def test_an_edited_card_goes_out_and_a_linked_one_does_not(model):
    (model / "README.md").write_text("My own words.")
    assert Path(zoo.publish(model, "edited").location, "README.md").read_text() == "My own words."
    (model / "README.md").unlink()
    (model / "README.md").symlink_to("patients.csv")
    card = Path(zoo.publish(model, "linked").location, "README.md").read_text()
    assert "P-007" not in card
    assert read_bundle(model).checksum in card


def test_a_bundle_of_another_kind_is_published_too():
    written = write_bundle(Path("svm"), "tabular", {"architecture": "SVC"}, {"model.safetensors": b"1"})
    zoo.publish("svm", "out")
    assert read_bundle("out", "tabular").checksum == written.checksum


@pytest.mark.parametrize(
    "text",
    [
        "/home/a/b",
        "see (/mnt/slides/x.svs)",
        "--data=/scratch/store",
        "![](/Users/a/x.png)",
        "path:/srv/data/x",
        "/cohort.csv",
        "~/slides",
        "\\~/slides",
        "../cohort",
        "D:\\slides",
        "D:\\\\slides",
        "D:/slides",
        "\\\\server\\share",
        "file:///a",
    ],
)
def test_a_path_is_found_however_it_is_spelt(text):
    assert list(local_paths({"a": [{"b": text}]}))


@pytest.mark.parametrize(
    "text",
    [
        "https://doi.org/10.1/a",
        "hf-hub:timm/resnet18.a1",
        "IDH/1p19q",
        "+7/-10/x",
        "µm/px",
        "2 / 3",
        "RUN/model/",
        "</b></p>",
    ],
)
def test_a_slash_alone_is_no_path(text):
    assert not list(local_paths(text))


@pytest.mark.parametrize("card", sorted(catalogue.checkpoints().glob("*/README.md")), ids=lambda card: card.parent.name)
def test_no_published_checkpoint_holds_a_path(card):
    assert not list(local_paths([card.read_text("utf-8"), read_bundle(card.parent).config]))


def test_wandb_logs_the_bundles_files_and_nothing_of_this_machine(hub, tmp_path):
    from wandb.proto.wandb_internal_pb2 import Record

    write_bundle(tmp_path / "svm", "tabular", {"architecture": "SVC"}, {"model.safetensors": b"weights"})
    Path("svm/patients.csv").write_text("P-007")
    own = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME")}
    command = [sys.executable, "-m", "zoo", "publish", str(tmp_path / "svm"), "--to", "wandb:gliomas/idh"]
    printed = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, check=True).stdout
    run = Path(re.search("wandb sync (.*)", printed)[1])

    # After the log's 7-byte header, each record has a checksum, a length and a type, in 7 bytes.
    log, records = next(run.glob("*.wandb")).read_bytes()[7:], []
    while log:
        end = 7 + int.from_bytes(log[4:6], "little")
        records.append(Record.FromString(log[7:end]))
        log = log[end:]
    (artifact,) = (record.artifact for record in records if record.HasField("artifact"))
    assert (artifact.project, artifact.name, artifact.type) == ("gliomas", "idh", "model")
    staged = {entry.path: Path(entry.local_path).read_bytes() for entry in artifact.manifest.contents}
    assert (set(staged), staged["model.safetensors"]) == (OWN_FILES, b"weights")
    others = "\n".join(str(record) for record in records if not record.HasField("artifact"))
    assert not list(local_paths(others))
    assert f'"{socket.gethostname()}"' not in others
    assert list((run / "files").iterdir()) == hub.requests == []
