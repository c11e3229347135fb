"""Recipes, images and safe writing."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests import tiny
from zoo import images
from zoo.errors import ZooError
from zoo.files import output_folder, replacing
from zoo.recipe import load_recipe
from zoo.synthetic.tiles import make_tiles


def recipe(tmp_path, text, **overrides):
    (tmp_path / "mine.yaml").write_text(text)
    return load_recipe(tmp_path / "mine.yaml", overrides)


def test_class_names_stay_text_and_settings_become_numbers(tmp_path):
    read = recipe(tmp_path, "tasks: {a: {classes: [no, yes]}, b: {classes: [2, 007, 1.50]}}\nmodel: {lr: 1e-4}")
    assert [task.classes for task in read.tasks.values()] == [("no", "yes"), ("2", "007", "1.50")]
    assert read.model == {"lr": 0.0001}


def test_a_recipe_lies_over_its_base_and_flags_over_both(tmp_path):
    read = recipe(tmp_path, "extends: resnet18\nmodel: {lr: 0.5, dropout: 0.1}", **{"model.dropout": "0.2"})
    assert read.model == load_recipe("resnet18").model | {"lr": 0.5, "dropout": 0.2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("split: {fold: 3}", "Did you mean folds"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: resnet81", "Did you mean resnet18"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("model: " + "[" * 5000, "not valid YAML"),
    ],
    ids=range(6),
)
def test_a_faulty_recipe_is_explained(tmp_path, text, message):
    with pytest.raises(ZooError, match=message):
        recipe(tmp_path, text)


def saved(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_sixteen_bits_are_scaled_and_transparency_is_white():
    assert images.decode(saved(Image.fromarray(np.full((2, 2), 100 * 257, np.uint16))))[0, 0].tolist() == [100] * 3
    assert images.decode(saved(Image.new("RGBA", (2, 2))))[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("size_px", [30, 56, 100])
def test_a_jpeg_decoded_at_reduced_scale_resizes_like_its_full_pixels(size_px, tmp_path):
    data = next(make_tiles(tmp_path, patients=1, tiles_per_patient=1, size_px=256).glob("*/*.jpg")).read_bytes()
    reduced, full = images.decode(data, size_px), images.decode(data)
    assert len(reduced) < 2 * size_px
    assert np.abs(images.resize(reduced, size_px).astype(int) - images.resize(full, size_px)).mean() < 1.5


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail_midway():
        with replacing(tmp_path / "a.txt") as draft:
            draft.write_bytes(tiny.noise(1).tobytes())
            raise OSError

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_midway()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_command_replaces_only_its_own_files_and_runs_alone(tmp_path):
    (tmp_path / "tiles.csv").write_text("a user's")
    with pytest.raises(ZooError, match="did not make"), output_folder(tmp_path, "predict", ["tiles.csv"]):
        pass
    with (
        output_folder(tmp_path, "a", []),
        pytest.raises(ZooError, match="Another zoo"),
        output_folder(tmp_path, "b", []),
    ):
        pass


def test_importing_zoo_stops_the_libraries_calling_home():
    names = ["NO_ALBUMENTATIONS_UPDATE", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING"]
    code = f"import os, zoo; print(*map(os.environ.get, {names}))"
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split() == ["1", "1", "1", "false"]
