import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, roc_curve

import zoo
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.ihc.rule import MARKERS, apply_rule, find_marker, roc_threshold


@pytest.fixture
def hans(tmp_path):
    def run(text, **settings):
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        return zoo.ihc.hans(tmp_path / "in.csv", tmp_path / "out.csv", **settings)

    return run


def subtypes(result):
    return result.table["subtype"].fillna("").tolist()


def with_cd10(*cells, heading="cd10"):
    """A table in which CD10 alone decides."""
    return f"patient,{heading},bcl6,mum1\n" + "".join(f'p{n},"{cell}",neg,neg\n' for n, cell in enumerate(cells))


def test_a_patient_has_a_call_exactly_where_no_missing_marker_could_change_it():
    def tree(cd10, bcl6, mum1):
        return "GCB" if cd10 else "non-GCB" if not bcl6 else "non-GCB" if mum1 else "GCB"

    cases = list(itertools.product([True, False, None], repeat=3))
    found = apply_rule(dict(pd.DataFrame(cases, columns=MARKERS, dtype="boolean").items()))["subtype"].fillna("")
    for case, subtype in zip(cases, found, strict=True):
        possible = {tree(*filled) for filled in itertools.product(*([True, False] if c is None else [c] for c in case))}
        assert subtype == (possible.pop() if len(possible) == 1 else "")


def test_the_papers_thresholds_are_inclusive_and_the_path_is_written(hans, tmp_path):
    hans("patient,cd10,bcl6,mum1\n007,13,0,90\nb,12.9,14.9,0\nc,0,15,19.9\nd,0,15,20\ne,0,50,\n")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str).fillna("")
    assert written[["patient", "subtype", "rule"]].to_numpy().tolist() == [
        ["007", "GCB", "CD10+"],
        ["b", "non-GCB", "CD10- > BCL6-"],
        ["c", "GCB", "CD10- > BCL6+ > MUM1-"],
        ["d", "non-GCB", "CD10- > BCL6+ > MUM1+"],
        ["e", "", "CD10- > BCL6+ > MUM1 missing"],
    ]


def test_the_command_line_sets_thresholds_and_maps_columns(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("Nr;Calla;BCL-6 (%);MUM1/IRF4\n1;20,5;25;5\n2;20;12;5\n3;30;0;0\n")
    arguments = ["ihc", "hans", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv")]
    assert main([*arguments, "--column", "patient=nr", "CD10=Calla", "--threshold", "30", "bcl6=25"]) == 0
    assert pd.read_csv(tmp_path / "out.csv")["subtype"].tolist() == ["GCB", "non-GCB", "GCB"]
    assert "BCL6: read as percent, positive from 25%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["1", "0", ""], {}),
        (["1.0", "0.0", "NA"], {}),
        ([" Positive", "NEG", "not done"], {}),
        (["+", "−", "equivocal"], {}),
        (["40 %", "1%", "n/a"], {}),
        ([">90%", "<13", ""], {}),
        (["20–30%", "0-5", ""], {}),
        (["13,5", "1", ""], {}),
        (["pos", "5", ""], {}),
        (["4.05E+01", "５", ""], {}),
        (["0.13", "0.12", ""], {"units": {"cd10": "fraction"}}),
    ],
)
def test_a_marker_is_read_as_pathologists_write_it(hans, cells, settings):
    assert subtypes(hans(with_cd10(*cells), **settings)) == ["GCB", "non-GCB", ""]


def test_zeros_and_ones_are_percent_only_when_the_user_says_so(hans):
    assert "CD10: read as calls, with 1 as positive." in hans(with_cd10(1, 0)).summary()
    assert subtypes(hans(with_cd10(1, 0), units={"cd10": "percent"})) == ["non-GCB", "non-GCB"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_cd10(0.4, 0.05), "a fraction or a call"),
        (with_cd10(1, 0, heading="CD10 %"), "a fraction or a call"),
        (with_cd10("10-20%"), "either side"),
        (with_cd10("<30"), "either side"),
        (with_cd10(140), "from 0 to 100"),
        (with_cd10(-5), "no percentage or call"),
        (with_cd10("weak"), "'weak' is no percentage or call"),
        (with_cd10(40, "-"), "negative or not done"),
        (with_cd10(3, heading="CD10 intensity"), "no column for CD10"),
        (with_cd10(40, heading="CD103"), "no column for CD10"),
        ("patient,cd10,bcl6,mum1,subtype\na,5,5,5,B\n", "'B' is no subtype"),
        ("patient,cd10,bcl6,mum1,subtype\na,5,5,5,GCB\na,9,5,5,GCB\n", "several rows for a"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(hans, tmp_path, text, cause):
    with pytest.raises(ZooError, match=cause):
        hans(text)
    assert not (tmp_path / "out.csv").exists()


def test_agreement_matches_scikit_learn_and_is_drawn(hans, tmp_path):
    # The paper's 33 of 40.
    ours, theirs = ["GCB"] * 20 + ["non-GCB"] * 20, ["GCB"] * 16 + ["ABC"] * 21 + ["gcb"] * 3
    rows = (f"=p{n}<b>,{50 * (a == 'GCB')},5,5,{b}\n" for n, (a, b) in enumerate(zip(ours, theirs, strict=True)))
    result = hans("patient,cd10,bcl6,mum1,Subtype\n" + "".join(rows))
    assert result.agreement["agreement"]["value"] == pytest.approx(0.825)
    expected = cohen_kappa_score([a == "GCB" for a in ours], [b != "ABC" for b in theirs])
    assert result.agreement["kappa"]["value"] == pytest.approx(expected) == pytest.approx(0.65)
    assert (tmp_path / "out.agreement.png").read_bytes()[:4] == b"\x89PNG"
    assert "=p16&lt;b&gt;" in (tmp_path / "out.agreement.html").read_text(encoding="utf-8")
    assert "\n'=p0<b>," in (tmp_path / "out.csv").read_text()


def test_slides_of_one_marker_pool_their_regions_and_keep_their_models_threshold(hans):
    text = "patient,stain,percent_positive,positive_regions,regions,threshold\n"
    text += "a,CD10,100,10,10,25\na,CD10,10,9,90,25\na,BCL6,1,1,100,\nb,CD10,25,25,100,25\nb,KI67,5,5,100,\n"
    result = hans(text)
    assert result.table["cd10"].tolist() == [19, 25]
    assert result.thresholds == {"cd10": 25, "bcl6": 15, "mum1": 20}
    assert subtypes(result) == ["non-GCB", "GCB"]


def test_subtypes_from_another_table_are_joined_by_patient(hans, tmp_path):
    (tmp_path / "truth.csv").write_text("Case ID,COO\np2,GCB\np1,Non GCB\nx,GCB\n")
    result = hans(with_cd10(50, 5, 5), truth=tmp_path / "truth.csv")
    assert (result.agreement["patients"], result.agreement["agreeing"]) == (2, 1)


def test_its_own_result_is_neither_taken_for_a_pathologists_nor_mistaken_for_a_users_file(hans, tmp_path):
    hans(with_cd10(20, 5))
    again = zoo.ihc.hans(tmp_path / "out.csv", tmp_path / "again.csv", thresholds=30)
    assert (again.agreement, subtypes(again)) == (None, ["non-GCB", "non-GCB"])
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(ZooError, match="did not make it"):
        hans(with_cd10(20, 5))
    assert (tmp_path / "out.csv").read_text() == "mine"


@given(st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=2, max_size=30))
def test_the_threshold_reaches_the_best_youden_index_of_the_roc(cases):
    percent, positive = map(np.array, zip(*cases, strict=True))
    cut = roc_threshold(percent, positive)
    best = 0 if len(set(positive)) < 2 else np.subtract(*roc_curve(positive, percent)[1::-1]).max()
    reached = 0 if cut is None else (percent[positive] >= cut).mean() - (percent[~positive] >= cut).mean()
    assert reached == pytest.approx(best)


def test_a_file_name_gives_its_marker_and_patient():
    names = ("P7_CD10", "bcl-6 P7", "P7_CD103", "CD10_BCL6")
    assert [find_marker(name) for name in names] == [("cd10", "P7"), ("bcl6", "P7"), (None, names[2]), (None, names[3])]


@pytest.mark.slow
def test_172_of_dlbcl_morphs_174_complete_rows_agree(real_data, tmp_path):
    result = zoo.ihc.hans(real_data / "tables" / "dlbcl_morph.csv", tmp_path / "out.csv", thresholds={"bcl6": 30})
    assert (result.complete["agreeing"], result.complete["patients"]) == (172, 174)


def test_a_patient_is_one_whatever_a_spreadsheet_did_to_their_id(hans, tmp_path):
    (tmp_path / "truth.csv").write_text("patient,subtype\n7,GCB\nP1,GCB\n")
    rows = "007,CD10,50\nP1,CD10,0\np1,BCL6,60\np1,MUM1,0\nz,CD10,50\n"
    result = hans(f"patient,stain,percent_positive\n{rows}", truth=tmp_path / "truth.csv")
    assert subtypes(result) == ["GCB"] * 3
    assert result.agreement["agreeing"] == 2
    assert "no subtype for z" in result.summary()


def test_intensity_scores_are_not_silently_read_as_percentages(hans):
    with pytest.raises(ZooError, match="intensity scores"):
        hans(with_cd10(*[0, 1, 2, 3] * 2))
    assert set(subtypes(hans(with_cd10(*[0, 1, 2, 3] * 2), units={"cd10": "percent"}))) == {"non-GCB"}
