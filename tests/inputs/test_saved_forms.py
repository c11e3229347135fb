"""Each reader of tables gives the same values however the table was saved, and wherever its files came from."""

import json
import shlex
import shutil

import pandas as pd
import pytest

import zoo
from tests.inputs import untidy
from zoo.data import covariates
from zoo.data.cohort import read_cohort
from zoo.data.layouts import class_map, mapping_tables
from zoo.data.slide_inputs import slide_table, with_paths
from zoo.data.values import how_to
from zoo.errors import ZooError
from zoo.files import shipped
from zoo.ihc.inputs import list_slides
from zoo.morphometry.cases import read_cases
from zoo.morphometry.names import KI67
from zoo.recipe import load_recipe, parse_yaml, recipe_names
from zoo.slides.formats import file_identity
from zoo.synthetic.brats import make_download

AREA = "nucleus_area_um2_mean"


@pytest.fixture(params=untidy.FORMS)
def saved(request, tmp_path):
    def save(*lines, name="table"):
        return request.param([line.split(",") for line in lines], tmp_path / name)

    return save


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [str(folder / name) for name in names]


def test_brats_scores_both_its_tables(saved):
    truth = saved("SubjectID,Target", "val_a,0", "val_b,1", "val_c,1", "val_d,2", name="truth")
    entry = saved("Subject ID,Prediction", r"C:\patches\val_a,0", "val_b,1", "val_c,2")
    scores = zoo.brats.score(entry, truth, edition=2026)
    assert (scores["accuracy"], scores["missing"], scores["unknown"]) == (0.5, 1, 0)


def test_pack_finds_the_brats_mapping_and_classes_beside_the_training_folder(saved, tmp_path):
    download = make_download(tmp_path, "2026", patients=2, size_px=16)
    [mapping] = download.glob("train/*.csv")
    header, *rows = untidy.rows_of(mapping)
    saved(*map(",".join, [header, *rows]), name=mapping.stem.lower())
    mapping.unlink()
    shutil.move(download / "train/class_map.json", download)
    touch(download, f"~${mapping.stem}.xlsx")
    untidy.litter(download)
    tiles = zoo.pack(download / "train", tmp_path / "store").store.labelled()
    assert dict(tiles[["name", "patient"]].to_numpy()) == {row[0]: row[header.index("Patient")] for row in rows}
    assert tiles["label"].value_counts()[["CT", "NOTA"]].tolist() == [2, 2]


def test_files_beside_any_other_folder_may_be_about_other_data(tmp_path):
    touch(tmp_path, "other/0.tar", "validation/0.tar", "Patient-Mapping.csv")
    (tmp_path / "class_map.json").write_text('{"CT": 0}')
    assert class_map(tmp_path / "other/0.tar", [tmp_path / "other"]) == {}
    assert mapping_tables([tmp_path / "other", tmp_path / "validation"]) == []


@pytest.mark.parametrize(
    "stated", [{"2": 0, "3 ": 1}, {"0": "2", "1": "3"}, {" 1": "3", "0": " 2"}, [2, 3], ["2", "3"]], ids=json.dumps
)
def test_a_class_map_may_run_either_way_though_its_classes_are_numbers(tmp_path, stated):
    (tmp_path / "class_map.json").write_text(json.dumps(stated), encoding="utf-8-sig")
    assert class_map(tmp_path / "0.tar", []) == {"0": "2", "1": "3"}


def test_grading_reads_its_features_and_its_clinical_table(saved):
    features = saved(f"patient,{AREA}", "José,31.5", "p2,1.824", name="measures")
    clinical = saved("patient,WHO Grade,Ki-67 (%),age", "P2,IV,22.5,61.5", untidy.nfd("josé,II,3,40"))
    frame = read_cases(features, clinical, {}, covariates=["Age"]).frame
    assert frame[["truth.grade", AREA, KI67, "Age"]].to_numpy().tolist() == [
        ["2", 31.5, 3, 40],
        ["4", 1.824, 22.5, 61.5],
    ]


def test_our_own_feature_table_may_be_edited_too(tmp_path):
    (tmp_path / "features.json").write_text('{"format_version": 1}')
    (tmp_path / "features.csv").write_text(f"patient,slide,site,status,{AREA}\n'=p,s,,ok,2\n,,,,\n")
    assert read_cases(tmp_path, None, {}).frame[["name", AREA]].to_numpy().tolist() == [["=p", 2]]


def test_hans_reads_its_markers_its_truth_and_its_own_result(saved, tmp_path):
    table = saved("patient,cd10,bcl6,mum1", "=a,12.5,++,neg", "b,12.5,++,pos", "c,13.5,neg,pos")
    truth = saved("patient,subtype", "C,ABC", "=A,GCB", "b,non-GCB", name="truth")
    first = zoo.ihc.hans(table, tmp_path / "first.csv", truth=truth).table
    again = zoo.ihc.hans(tmp_path / "first.csv", tmp_path / "again.csv").table
    for result in (first, again):
        assert result[["patient", "subtype", "truth.subtype"]].to_numpy().tolist() == [
            ["=a", "GCB", "GCB"],
            ["b", "non-GCB", "non-GCB"],
            ["c", "GCB", "non-GCB"],
        ]


@pytest.mark.parametrize("start", ["", "D:/Étude/2024/", "//server/share/"])
def test_a_tables_files_are_found_as_windows_and_a_mac_would_find_them(saved, tmp_path, start):
    files = touch(tmp_path, *map(untidy.nfd, ("lames é/José 1.svs", "tracés/a.geojson", "tracés/a.PNG")))
    row = f"p,{start}Lames é/josé 1.SVS,{start}tracés/a.geojson,{start}tracés/a.png,0.25,CD10"
    table = saved("patient,path,annotations,mask,mpp,stain", row)
    columns = ["path", "annotations", "mpp"]
    for found in (slide_table([table])[0], slide_table([tmp_path / untidy.nfd("lames é")], table)[0]):
        assert found[columns].to_numpy().tolist() == [[*files[:2], 0.25]]
    assert list_slides(table)[[*columns, "mask"]].to_numpy().tolist() == [[*files[:2], 0.25, files[2]]]


def test_a_path_is_never_bent_to_a_file_that_may_be_another(tmp_path):
    touch(tmp_path, "a.svs", "Bb.svs", "bB.svs")
    if len(list(tmp_path.iterdir())) < 3:
        pytest.skip("this disk ignores letter case")
    (tmp_path / "table.csv").write_text("path\nD:\\2019\\a.svs\nD:\\2020\\a.svs\nbb.svs")
    paths = with_paths(read_cohort(tmp_path / "table.csv"))["path"]
    assert paths.tolist() == ["D:/2019/a.svs", "D:/2020/a.svs", str(tmp_path / "bb.svs")]


def test_check_finds_tiles_whose_accents_a_mac_has_split(tmp_path):
    touch(tmp_path, untidy.nfd("é.png"))
    pd.DataFrame({"name": ["a", "b"], "path": ["é.png", "è.png"], "patient": "p"}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert zoo.check(tmp_path / "t.csv").problems == [f"1 tile file missing: {tmp_path / 'è.png'}. Check the paths."]


@pytest.mark.parametrize("names", [("a.mrxs", "a/Data0.dat"), ("a.dcm", "b.dcm")])
def test_a_slide_is_the_same_after_a_mac_has_shown_its_folder(tmp_path, names):
    files = touch(tmp_path, *names)
    untidy.litter(tmp_path)
    assert {name for name, *_ in file_identity(files[0])} == set(files)


def test_recipes_copied_by_a_mac_are_listed_once(tmp_path, monkeypatch):
    names = recipe_names()
    untidy.litter(shutil.copytree(shipped("recipes"), tmp_path / "recipes"))
    monkeypatch.setattr("zoo.recipe.shipped", lambda name: tmp_path / name)
    assert recipe_names() == names


def test_a_recipe_from_notepad_extends_one_by_a_windows_path(tmp_path):
    touch(tmp_path, "mine/a.yaml")
    (tmp_path / "base.yaml").write_text("seed: 7")
    (tmp_path / "mine/a.yaml").write_text("extends: ..\\base.yaml \r\n\r\ncredit: José\r\n", encoding="utf-8-sig")
    recipe = load_recipe(tmp_path / "mine/a.yaml")
    assert (recipe.seed, recipe.credit) == (7, "José")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("split: {folds: 5}\nsplit: {seed: 1}", "split is given twice"), ("seed: !!int one", "not valid YAML")],
)
def test_a_recipe_that_could_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ZooError, match=cause):
        load_recipe(tmp_path / "a.yaml")


def test_the_lines_and_flags_that_a_message_offers_can_be_pasted():
    name, settings = "IDH: $(status) #1", {"values": {"it's *": "a, b"}}
    lines, flags = how_to(f"tasks.{name}", settings).removeprefix("In the recipe:").split("Or on the command line:")
    assert parse_yaml(lines, "lines") == {"tasks": {name: settings}}
    flag, value = shlex.split(flags)
    assert (flag, parse_yaml(value, "flag")) == (f"--tasks.{name}.values", settings["values"])


def test_a_covariate_keeps_a_heading_that_holds_an_equals_sign():
    levels = {"age>=65": ["no", "yes"], "Ki-67 %3D": []}
    frame = pd.DataFrame({"age>=65": ["yes", "no"], "Ki-67 %3D": ["1", "2"]})
    assert covariates.levels_of(covariates.encode(frame, levels, {})) == levels
