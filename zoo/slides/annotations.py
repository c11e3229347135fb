"""Regions drawn in QuPath (GeoJSON), ASAP or ImageScope (XML), which restrict a slide's tiles or label them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
import shapely

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.slides.reader import Slide

MAX_BYTES = 100_000_000
MAX_DEPTH = 64
MAX_CROSSINGS = 10_000
MAX_COORDINATE = 1e8
# Classes that cut tissue out, by QuPath's and CAMELYON's conventions, and those that say nothing about it.
EXCLUDING = ("ignore*", "ignore", "exclusion", "exclude")
NAMELESS = ("", "none", "region*")
WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
# A tile is labelled by this many points a side.
PROBES = 5


@dataclass(frozen=True)
class Region:
    """A valid area in level-0 pixels of OpenSlide's frame, and its class, if it was given one."""

    geometry: shapely.Geometry
    label: str | None


class _Drawn(NamedTuple):
    """A shape as the file has it. One with a `hole_in` is cut out of that layer alone."""

    geometry: shapely.Geometry
    name: str
    layer: int = 0
    hole_in: int | None = None


def read_annotations(path: PathLike, offset: tuple[float, float] = (0, 0)) -> list[Region]:
    """Return a file's areas, less its negative regions. Points, lines and detected cells are left out.

    `offset` is the slide's (bounds-x, bounds-y). QuPath counts from there, while ASAP and ImageScope count from
    OpenSlide's own corner. A file of exclusions alone stands for all the rest of the slide.
    """
    path = Path(path)
    if not path.is_file():
        raise ZooError(f"The annotation file {path} does not exist. Correct its path.")
    if path.stat().st_size > MAX_BYTES:
        raise ZooError(f"{path} is past the limit of 100 MB for annotations. Export them without the detections.")
    try:
        if path.suffix.lower() in (".geojson", ".json"):
            drawn = list(_qupath(json.loads(path.read_bytes()), offset))
        elif path.suffix.lower() == ".xml":
            root = _parse_xml(path)
            drawn = list(_asap(root) if root.tag == "ASAP_Annotations" else _aperio(root))
        else:
            raise ValueError("its name ends in neither .geojson, .json nor .xml")
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        expat.ExpatError,
    ) as error:
        causes = {KeyError: f"it lacks {error}", RecursionError: f"it nests more than {MAX_DEPTH} deep"}
        raise ZooError(
            f"{path} cannot be read as annotations: {causes.get(type(error), error)}. "
            "Export them again, as QuPath GeoJSON, or ASAP or Aperio XML."
        ) from error
    if not (regions := _cut_out([shape for shape in drawn if shape.geometry.area > 0])):
        raise ZooError(f"{path} outlines no area. To use the whole slide, name no annotations for it.")
    return regions


def regions_on(slide: Slide, path: PathLike) -> list[Region]:
    """Read the annotations of an open slide, refusing those that miss it."""
    regions = read_annotations(path, slide.bounds[:2])
    if not shapely.intersects([region.geometry for region in regions], shapely.box(0, 0, *slide.size)).any():
        raise ZooError(f"{path} lies wholly outside {slide.path}. Was it drawn on another slide?")
    return regions


def covered(regions: Sequence[Region]) -> shapely.Geometry:
    """Return the area that tiles are restricted to."""
    return shapely.union_all([region.geometry for region in regions])


def label_tiles(regions: Sequence[Region], corners: np.ndarray, side: float) -> list[str | None]:
    """Return the class that covers more than half of each tile (level-0 corners and side), or None.

    Where regions overlap the smaller one counts, as for necrosis outlined inside a tumour.
    """
    named = sorted((region for region in regions if region.label), key=lambda region: -region.geometry.area)
    if not named or not len(corners):
        return [None] * len(corners)
    classes = list({region.label: None for region in named})
    steps = (np.arange(PROBES) + 0.5) / PROBES * side
    x, y = corners[:, :1] + np.tile(steps, PROBES), corners[:, 1:] + np.repeat(steps, PROBES)
    tiles = shapely.STRtree(shapely.box(*corners.T, *(corners + side).T))
    found = np.full(x.shape, -1)
    for region in named:
        near = tiles.query(region.geometry)
        shapely.prepare(region.geometry)
        inside = shapely.intersects_xy(region.geometry, x[near], y[near])
        found[near] = np.where(inside, classes.index(region.label), found[near])
    middle = np.sort(found)[:, PROBES**2 // 2]  # A majority always holds the median.
    majority = (found == middle[:, None]).mean(axis=1) > 0.5
    return [classes[code] if code >= 0 else None for code in np.where(majority, middle, -1)]


def _cut_out(drawn: list[_Drawn]) -> list[Region]:
    def negative(shape: _Drawn) -> bool:
        return shape.hole_in is not None or shape.name.strip().lower() in EXCLUDING

    holes, areas = [shape for shape in drawn if negative(shape)], [shape for shape in drawn if not negative(shape)]
    if holes and not areas:
        everything = shapely.box(-MAX_COORDINATE, -MAX_COORDINATE, MAX_COORDINATE, MAX_COORDINATE)
        return [Region(everything.difference(shapely.union_all([hole.geometry for hole in holes])), None)]
    layers = {area.layer for area in areas}
    tree = shapely.STRtree([hole.geometry for hole in holes])
    regions = []
    for area in areas:
        cuts = [
            hole.geometry
            for hole in (holes[near] for near in tree.query(area.geometry))
            # A layer of holes alone applies to all the others. An area inside a hole is an island, and stays.
            if (hole.hole_in == area.layer or hole.hole_in not in layers) and not hole.geometry.covers(area.geometry)
        ]
        left = area.geometry.difference(shapely.union_all(cuts)) if cuts else area.geometry
        if left.area > 0:
            regions.append(Region(left, None if area.name.strip().lower() in NAMELESS else area.name.strip()))
    return regions


def _polygon(points: Any, offset: tuple[float, float] = (0, 0)) -> shapely.Geometry:
    """Return all that an outline encloses, also where a free hand crossed its own line."""
    if len(points) < 3:
        return shapely.Polygon()
    corners = np.array(points, dtype=float)[:, :2]
    if not (np.abs(corners) < MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a position in pixels")
    if not (outline := shapely.Polygon(corners + offset)).is_valid:
        _check_crossings(shapely.get_coordinates(outline))
    return shapely.make_valid(outline, method="structure", keep_collapsed=False)


def _check_crossings(ring: np.ndarray) -> None:
    """Mending an outline takes time and memory by its crossings, which may be the square of its points."""
    edges = shapely.linestrings(np.stack([ring[:-1], ring[1:]], axis=1))
    tree, crossings = shapely.STRtree(edges), 0
    for start in range(0, len(edges), 16):
        crossings += tree.query(edges[start : start + 16], predicate="crosses").shape[1]
        if crossings > 2 * MAX_CROSSINGS:  # Each is found from both of its edges.
            raise ValueError(f"an outline is past the limit of {MAX_CROSSINGS:,} crossings of its own line")


def _qupath(node: Any, offset: tuple[float, float], name: str = "", depth: int = 0) -> Iterator[_Drawn]:
    if depth > MAX_DEPTH:
        raise RecursionError
    if not isinstance(node, list | dict):
        raise ValueError("it is not GeoJSON")
    children = node
    if isinstance(node, dict):
        kind = node["type"]
        children = node.get("features") or node.get("geometries") or []
        if kind == "Feature":
            properties = node.get("properties") or {}
            if properties.get("objectType", properties.get("object_type")) in ("detection", "cell", "tile"):
                return
            name = _qupath_class(properties.get("classification"))
            children = [node["geometry"], *properties.get("childObjects", ())]
        elif kind in ("Polygon", "MultiPolygon"):
            for rings in filter(None, [node["coordinates"]] if kind == "Polygon" else node["coordinates"]):
                outline, *holes = (_polygon(ring, offset) for ring in rings)
                yield _Drawn(outline.difference(shapely.union_all(holes)) if holes else outline, name)
        elif kind not in ("FeatureCollection", "GeometryCollection", *WITHOUT_AREA):
            raise ValueError(f"{kind!r} is no GeoJSON type")
    for child in filter(None, children):
        yield from _qupath(child, offset, name, depth + 1)


def _qupath_class(classification: Any) -> str:
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    return ": ".join(classification) if isinstance(classification, list) else str(classification or "")


def _parse_xml(path: Path) -> Element:
    builder, depth = TreeBuilder(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            raise RecursionError
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_entity(*_: Any) -> None:
        raise ValueError("it declares XML entities, which no annotation tool writes")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = start, end, refuse_entity
    parser.Parse(path.read_bytes(), True)
    return builder.close()


def _points(vertices: Sequence[Element]) -> list[list[float]]:
    """Both viewers write a decimal comma under some languages' settings."""
    return [[float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices]


def _asap(root: Element) -> Iterator[_Drawn]:
    for annotation in root.iter("Annotation"):
        if annotation.get("Type", "Polygon").lower() in ("polygon", "spline", "rectangle"):
            vertices = sorted(annotation.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
            yield _Drawn(_polygon(_points(vertices)), annotation.get("PartOfGroup", ""))


def _aperio(root: Element) -> Iterator[_Drawn]:
    if root.tag != "Annotations":
        raise ValueError(f"it starts with <{root.tag}>, and not with <ASAP_Annotations> or <Annotations>")
    for number, layer in enumerate(root.iter("Annotation")):
        described = _attribute(layer)
        for region in layer.iter("Region"):
            points, kind = _points(list(region.iter("Vertex"))), region.get("Type", "0")
            if kind in ("1", "2") and len(points) == 2:  # A rectangle or an ellipse, by opposite corners.
                turn = np.linspace(0, 2 * np.pi, 64, endpoint=False)
                unit = np.c_[np.cos(turn), np.sin(turn)] if kind == "2" else [[-1, -1], [1, -1], [1, 1], [-1, 1]]
                points = np.mean(points, axis=0) + unit * np.ptp(points, axis=0) / 2
            name = layer.get("Name") or region.get("Text") or _attribute(region) or described
            yield _Drawn(_polygon(points), name, number, number if region.get("NegativeROA") == "1" else None)


def _attribute(element: Element) -> str:
    return next(filter(None, (each.get("Value") for each in element.findall("Attributes/Attribute"))), "")
