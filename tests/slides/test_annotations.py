import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from zoo.errors import ZooError
from zoo.slides import annotations
from zoo.slides.annotations import Region, covered, label_tiles, read_annotations


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def feature(*rings, name=None, **properties):
    classification = {"classification": {"name": name}} if name else {}
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}
    return {"type": "Feature", "geometry": geometry, "properties": classification | properties}


def qupath(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


def asap(*groups):
    shapes = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="{name}"><Coordinates>'
        + "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points))
        + "</Coordinates></Annotation>"
        for name, points in groups
    )
    return f"<ASAP_Annotations><Annotations>{shapes}</Annotations></ASAP_Annotations>"


def aperio(**layers):
    def region(points, negative=0, kind=0):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    body = "".join(
        f'<Annotation Name="{name}"><Regions>{"".join(region(*each) for each in regions)}</Regions></Annotation>'
        for name, regions in layers.items()
    )
    return f"<Annotations>{body}</Annotations>"


@pytest.fixture
def read(tmp_path):
    def read_text(text, offset=(0, 0)):
        path = tmp_path / ("drawn.xml" if text.startswith("<") else "drawn.geojson")
        path.write_text(text, encoding="utf-8-sig")
        return read_annotations(path, offset)

    return read_text


OUTER, INNER = square(100, 200, 100), square(120, 220, 20)


@pytest.mark.parametrize(
    "text",
    [
        qupath(feature(OUTER, INNER, name="Tumör")),
        qupath(feature(OUTER, name="Tumör"), feature(INNER, name="Ignore*")),
        json.dumps([feature(OUTER, INNER, classification={"names": ["Tumör"]}), feature(INNER, objectType="cell")]),
        json.dumps(feature(OUTER, name="Tumör", childObjects=[feature(INNER, name="Ignore*")])),
        asap(("Tumör", [(f"{x},0", f"{y},0") for x, y in OUTER]), ("Exclusion", INNER)),
        aperio(Tumör=[(OUTER,), (INNER, 1), (OUTER[::2], 0, 4)]),
        aperio(Tumör=[(OUTER[::2], 0, 1)], Holes=[(INNER, 1)]),
    ],
    ids=["hole", "ignore", "list", "hierarchy", "asap", "aperio", "layer-of-holes"],
)
def test_every_format_gives_the_same_area_with_its_hole(read, text):
    (region,) = read(text)
    assert region.label == "Tumör"
    assert region.geometry.equals(shapely.Polygon(OUTER, [INNER]))


def test_only_qupath_counts_from_the_slides_bounds(read):
    assert covered(read(qupath(feature(OUTER)), (1000, 30))).bounds == (1100, 230, 1200, 330)
    assert covered(read(asap(("None", OUTER)), (1000, 30))).bounds == (100, 200, 200, 300)


def test_a_negative_region_cuts_its_own_layer_and_spares_an_island(read):
    regions = read(aperio(a=[(OUTER,), (INNER, 1), (square(125, 225, 5),)], b=[(OUTER,)]))
    assert [(each.label, each.geometry.area) for each in regions] == [("a", 9600), ("a", 25), ("b", 10000)]


def test_exclusions_alone_leave_the_rest_of_the_slide(read):
    area = covered(read(qupath(feature(INNER, name="Ignore*"))))
    assert shapely.contains_xy(area, [130, 90_000], [230, 90_000]).tolist() == [False, True]


def test_both_lobes_of_a_crossed_outline_count_and_an_ellipse_is_round(read):
    assert covered(read(asap(("x", [(0, 0), (10, 10), (10, 0), (0, 10)])))).area == pytest.approx(50)
    assert covered(read(aperio(x=[([(0, 0), (40, 20)], 0, 2)]))).area == pytest.approx(np.pi * 20 * 10, rel=0.005)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY a "b">]><Annotations>&a;</Annotations>', "entities"),
        ("<a>" * 100 + "</a>" * 100, "more than 64 deep"),
        ("[" * 100 + "[1]" + "]" * 100, "more than 64 deep"),
        ("[" * 200_000, "more than 64 deep"),
        ("<html/>", "starts with <html>"),
        (asap(("x", OUTER))[:-30], "line 1"),
        (asap(("x", [("nan", 0), *OUTER])), "not a position"),
        ('{"cells": []}', "lacks 'type'"),
        ('{"type": "Circle"}', "no GeoJSON type"),
        (qupath(), "outlines no area"),
        (qupath({"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}), "outlines no area"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(read, text, cause):
    with pytest.raises(ZooError, match=f"drawn.*{cause}"):
        read(text)


def test_a_file_past_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_BYTES", 10)
    with pytest.raises(ZooError, match="past the limit"):
        read(qupath(feature(OUTER)))


def test_a_tile_takes_the_innermost_class_that_covers_most_of_it():
    regions = [Region(shapely.box(10, 0, 20, 10), "necrosis"), Region(shapely.box(0, 0, 47, 10), "tumour")]
    corners = np.array([[0, 0], [10, 0], [17, 0], [40, 0], [44, 0]])
    assert label_tiles(regions, corners, 10) == ["tumour", "necrosis", "tumour", "tumour", None]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=12))
def test_any_scribble_gives_a_valid_area_within_its_hull(points):
    area = annotations._polygon(points)
    assert area.is_valid
    assert area.area <= shapely.MultiPoint(points).convex_hull.area + 1e-9
