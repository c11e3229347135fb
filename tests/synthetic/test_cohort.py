import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict

from zoo.images import decode
from zoo.slides.annotations import covered, read_annotations
from zoo.slides.reader import open_slide
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.patients import MARKERS, SIGNALS, make_patients
from zoo.synthetic.tiles import LOOKS, make_tiles


def colour_counts(paths):
    """A histogram of 64 colours: features that know nothing of how the tissue was drawn."""
    codes = [(decode(path.read_bytes()) // 64 @ [16, 4, 1]).ravel() for path in paths]
    return np.sqrt([np.bincount(code, minlength=64) / len(code) for code in codes])


def held_out(features, target, patients):
    return cross_val_predict(Ridge(0.01), features, target, groups=patients, cv=GroupKFold(5))


def test_every_class_of_tiles_can_be_told_in_unseen_patients(tmp_path):
    folder = make_tiles(tmp_path, patients=10, tiles_per_patient=len(LOOKS), classes=list("abcdefghijk"))
    paths = sorted(folder.glob("*/*.jpg"))
    truth = pd.get_dummies([path.parent.name for path in paths]).to_numpy(float)
    patients = pd.read_csv(folder / "tiles.csv").set_index("name").loc[[path.name for path in paths], "patient"]
    assert (held_out(colour_counts(paths), truth, patients).argmax(1) == truth.argmax(1)).mean() > 0.95
    assert (folder / "SYNTHETIC.txt").is_file()


def test_every_planted_signal_can_be_learnt_and_sex_cannot(tmp_path):
    table = pd.read_csv(make_cohort(tmp_path, patients=80, tiles_per_patient=2))
    features = colour_counts(tmp_path / "tiles" / table["name"])

    def correlation(column):
        known = table[column].notna().to_numpy()
        target = table.loc[known, column].rank()
        return np.corrcoef(target, held_out(features[known], target, table.loc[known, "patient"]))[0, 1]

    assert [column for column in SIGNALS if correlation(column) < 0.6] == []
    assert abs(correlation("sex")) < 0.35


def test_markers_agree_with_who_2021():
    table = make_patients(60)
    for contradiction in (
        "codeletion == 'codeleted' and (idh == 'wildtype' or grade == '4' or atrx == 'mutant')",
        "idh == 'mutant' and (egfr == 'amplified' or chr7_10 == 'present')",
        "cic == 'mutant' and codeletion == 'intact'",
        "malignancy == 'benign' and idh.notna()",
    ):
        assert table.query(contradiction).empty


def test_forty_patients_can_be_split_for_any_marker_within_a_grade_group():
    table = make_patients(40).dropna()
    low, high = table[table["grade"] != "4"], table[table["grade"] == "4"]
    for column, (plain, altered, _) in MARKERS.items():
        for group in (low,) if column in ("codeletion", "cic") else (low, high):
            assert min((group[column] == plain).sum(), (group[column] == altered).sum()) >= 4, column
        assert pd.crosstab(table[column], table["site"]).nunique(axis=1).eq(1).all()


def test_the_seed_alone_decides_the_pixels(tmp_path):
    def files(name, seed):
        make_cohort(tmp_path / name, patients=3, tiles_per_patient=2, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).glob("tiles/*.jpg"))]

    assert files("a", 0) == files("b", 0)
    assert not set(files("a", 0)) & set(files("c", 1))


def test_only_the_stated_share_of_tiles_is_crowded(tmp_path):
    table = pd.read_csv(make_cohort(tmp_path, patients=2, signals=("malignancy",), signal_share=0.25))
    dark = [np.mean(decode(path.read_bytes())[..., 0] < 150) > 0.15 for path in tmp_path / "tiles" / table["name"]]
    assert dark == (table["signal"] == "present").tolist()
    assert sum(dark) == 4


def test_a_slides_outline_holds_its_lesion(tmp_path):
    table = pd.read_csv(make_cohort(tmp_path, patients=1, as_slides=True, signals=("malignancy",), signal_share=0.3))
    with open_slide(tmp_path / table["path"][0]) as slide:
        red, green, _ = slide.thumbnail(768).transpose(2, 0, 1)
        assert (slide.mpp, slide.size) == (0.5, (768, 576))
    outline = covered(read_annotations(tmp_path / "outlines" / f"{table['slide'][0]}.geojson"))
    inside, tissue = shapely.contains_xy(outline, *np.indices(red.shape)[::-1]), green < 220
    assert inside.sum() / tissue.sum() == pytest.approx(0.3, abs=0.03)
    assert (red[inside] < 150).mean() > 2.5 * (red[tissue & ~inside] < 150).mean()
