"""Bundles that are damaged, and bundles whose checksums hold but whose contents are wrong."""

import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import zoo
from tests import tiny
from zoo.errors import ZooError
from zoo.models.bundle import write_bundle
from zoo.recipe import as_plain

NAN, INFINITY = float("nan"), float("inf")


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def predicted(folder):
    return zoo.load(folder, precision="fp32").predict(tiny.noise(1))


def restate(folder, key, value, *, signed=True):
    """Set a dotted key of the config, with a checksum to match unless told otherwise."""
    section = config = json.loads((folder / "config.json").read_text())
    *parents, leaf = (int(part) if part.isdigit() else part for part in key.split("."))
    for parent in parents:
        section = section[parent]
    section[leaf] = value
    if signed:
        del config["checksum"]
        config["checksum"] = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
    (folder / "config.json").write_text(json.dumps(config))


def test_a_config_that_is_signed_again_still_loads(folder):
    restate(folder, "tasks.0.classes", ["a", "b"])
    assert "label.b" in predicted(folder)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.safetensors", lambda data: data[:-100], "truncated or altered"),
        ("model.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "truncated or altered"),
        ("model.safetensors", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "truncated or altered"),
        ("config.json", lambda data: data[:-100], "damaged"),
        ("config.json", lambda data: b"", "damaged"),
        ("config.json", lambda data: b"[" * 100_000, "damaged"),
        ("config.json", lambda data: b"[]", "not a zoo model"),
        ("config.json", lambda data: data.replace(b"tumour", b"benign"), "was altered"),
    ],
)
def test_a_truncated_or_altered_file_is_refused(folder, name, spoil, message):
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(ZooError, match=message):
        zoo.load(folder)


def test_a_config_with_windows_line_endings_still_loads(folder):
    before = zoo.load(folder).checksum
    (folder / "config.json").write_bytes((folder / "config.json").read_bytes().replace(b"\n", b"\r\n"))
    assert zoo.load(folder).checksum == before


def test_a_newer_format_asks_for_an_upgrade_whatever_its_checksum(folder):
    restate(folder, "format_version", 2, signed=False)
    with pytest.raises(ZooError, match=r"format 2, newer.*Upgrade"):
        zoo.load(folder)


@pytest.mark.parametrize("name", ["../outside.safetensors", "{outside}", "..\\outside.safetensors", "model.py", ".."])
def test_a_bundle_cannot_list_a_file_outside_itself_or_of_another_kind(folder, name):
    outside = folder.parent / "outside.safetensors"
    for path in (outside, folder / "model.py"):
        path.write_bytes(b"")
    files = json.loads((folder / "config.json").read_text())["files"]
    restate(folder, "files", files | {name.format(outside=outside): hashlib.sha256().hexdigest()})
    with pytest.raises(ZooError, match=r"holds only \.safetensors files"):
        zoo.load(folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("kind", "pickle", "of kind pickle"),
        ("files", {}, "does not list"),
        ("auto_map", "model.py", "unknown key auto_map"),
        ("architecture.name", "hf-hub:lab/other", "no architecture"),
        ("architecture.name", "local-dir:other", "no architecture"),
        ("architecture.name", "builtins.print", "no architecture"),
        ("architecture.name", "resnet10t", "do not fit"),
        ("architecture.arguments", {"checkpoint_path": "other"}, "may not name weights"),
        ("architecture.arguments", {"pretrained": True}, "may not name weights"),
        ("architecture.arguments", {"pretrained_cfg_overlay": {"file": "other.pt"}}, "is not a word"),
        ("architecture.arguments", {"act_layer": "builtins.print"}, "is not a word"),
        ("architecture.arguments", {"act_layer": "print"}, "cannot be used"),
        ("architecture.arguments", {"layers": [10**9] * 4}, "is not a word"),
        ("architecture.arguments", {"channels": [60_000] * 4}, "far larger than its weights"),
        ("architecture.arguments", {"layers": [60_000] * 4}, "far larger than its weights"),
        ("architecture.arguments", {"features_only": True}, "cannot be used|do not fit"),
        ("architecture.embedding", "token_and_mean", "cannot be used"),
        ("architecture.repository", "lab/encoder", "does not pin"),
        ("members", 10**9, "outside the limit"),
        ("members", 2, "lacks the tensor heads.1.weight"),
        ("tasks.0.classes", ["a", "b", "c"], "heads.0.weight is shaped"),
        ("tasks.0.temperature", INFINITY, "infinite"),
        ("tasks.0.temperature", NAN, "temperature above 0"),
        ("tasks", [{"name": "a"}, {"name": "a"}], "one name"),
        ("tasks.0.name", "name", "cannot be named"),
        ("tile.input_px", 10**6, "1 to 4096"),
        ("normalisation.0.std", [0, 0, 0], "above 0"),
        ("normalisation.0.mean", [NAN, 0, 0], "finite"),
        ("stain", {"method": "macenko", "stains": "other"}, "stain reference"),
        ("second_stage", {"stages": 1}, "second stage"),
        ("provenance.marks", 3, "provenance"),
    ],
)
def test_a_hostile_config_with_a_valid_checksum_is_refused(folder, key, value, message):
    restate(folder, key, value)
    with pytest.raises(ZooError, match=message):
        predicted(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("heads.0.bias", None, "lacks the tensor heads.0.bias"),
        ("heads.0.bias", lambda array: array[:1], "heads.0.bias is shaped"),  # It would broadcast without a word.
        ("heads.0.weight", np.ravel, "heads.0.weight is shaped"),
        ("heads.0.weight", lambda array: array[:, :5], "do not fit its heads"),
        ("heads.0.weight", lambda array: array * NAN, "finite"),
        ("heads.0.attend.weight", lambda _: np.ones((1, 4), "f"), "lacks the tensor heads.0.content.weight"),
        ("familiar.limit", lambda _: np.ones(1), "lacks the tensor familiar.centre"),
        ("encoders.0.bn1.weight", None, "bn1.weight"),
        ("encoders.0.bn1.weight", lambda array: array[:1], "size mismatch"),
        ("encoders.0.bn1.weight", lambda array: array * NAN, "NaN"),
        ("encoders.0.stray", lambda _: np.ones(1), "stray"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_named(model, tmp_path, name, change, message):
    tensors = {key: array for key, array in model.tensors.items() if key != name}
    tensors |= {name: np.ascontiguousarray(change(model.tensors.get(name)))} if change else {}
    write_bundle(
        tmp_path / "m", "network", as_plain(model.config), {"model.safetensors": safetensors.numpy.save(tensors)}
    )
    with pytest.raises(ZooError, match=message):
        predicted(tmp_path / "m")


def test_weights_that_are_a_pickle_or_of_an_unknown_type_are_not_read(model, tmp_path):
    makes_a_folder = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    for data in (makes_a_folder, safetensors.torch.save({"heads.0.bias": torch.ones(2).to(torch.float8_e4m3fn)})):
        write_bundle(tmp_path / "m", "network", as_plain(model.config), {"model.safetensors": data})
        with pytest.raises(ZooError, match="cannot be read"):
            zoo.load(tmp_path / "m")
    assert not (tmp_path / "ran").exists()
