"""Each limit of docs/inputs.md, at its true size, in a process with little memory to spare."""

import io
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tifffile
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's mapped memory")

DOCS = Path(__file__).parents[2] / "docs" / "inputs.md"
SHEET = (
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>{}</sheetData></worksheet>'
)
ENTITIES = '<!DOCTYPE a [<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(9)) + "]>"
ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def capped(megabytes, paths):
    command = [sys.executable, Path(__file__).with_name("capped.py"), str(megabytes), *paths]
    # Arrow's own allocator reserves a gigabyte at once, which would count as used.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    return json.loads(subprocess.check_output(command, env=env))


def text(make):
    return lambda path: path.write_text(make())


def sparse(size):
    def write(path):
        path.touch()
        os.truncate(path, size)

    return write


def workbook(make):
    def write(path):
        openpyxl.Workbook().save(blank := io.BytesIO())
        with zipfile.ZipFile(blank) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
            for name in old.namelist():
                new.writestr(name, make() if name.endswith("sheet1.xml") else old.read(name))

    return write


def png_header(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT") + chunk(b"IEND"))


def jpeg_header(path):
    Image.new("RGB", (8, 8)).save(path)
    path.write_bytes(path.read_bytes().replace(b"\x08\0\x08\0\x08\x03", b"\x08\xea\x60\xea\x60\x03"))


def polygons(*rings):
    return json.dumps([{"type": "Polygon", "coordinates": [ring.tolist()]} for ring in rings])


def circle(points, turns=1):
    angles = np.arange(points) * 2 * np.pi * turns / points
    return (1e5 + 1e5 * np.c_[np.cos(angles), np.sin(angles)]).round(2)


def chain_of_recipes(path):
    for number in range(40):
        path.with_stem(f"r{number}" if number else "recipe").write_text(f"extends: r{number + 1}.yaml")


def grid(rows, columns):
    return ",".join(f"c{number}" for number in range(columns)) + "\n" + ("1," * (columns - 1) + "1\n") * (rows - 1)


FAR_CELL = '<row><c r="XFD1"><v>1</v></c></row>'
# The file, how to write it, and the limit as both the message and the manual give it.
PAST = {
    "table bytes": ("table.csv", sparse(10**9 + 1), "1 GB"),
    "one endless row": ("table.csv", sparse(10**9), "1 MB for a row"),
    "rows": ("table.csv", text(lambda: "patient\n" + "a\n" * 10**7), "10,000,000 rows"),
    "columns": ("table.csv", text(lambda: grid(2, 20_001)), "20,000 columns"),
    "many overlong rows": ("table.csv", text(lambda: ("ab," * 300_000 + "\n") * 20), "20,000 columns"),
    "cells": ("table.csv", text(lambda: grid(1, 1000) + "a,b\n" * 10**5), "100,000,000 cells"),
    "entry bytes": ("predictions.csv", sparse(10**9 + 1), "1 GB"),
    "entry columns": ("predictions.csv", text(lambda: "a," * 10**5), "20,000 columns"),
    "workbook that inflates": ("table.xlsx", workbook(lambda: " " * 10**8), "100 MB"),
    "workbook entities": ("table.xlsx", workbook(lambda: ENTITIES + SHEET.format("&e9;")), "XML entities"),
    "workbook gap": (
        "table.xlsx",
        workbook(lambda: SHEET.format(FAR_CELL + '<row r="2000000000"><c><v>1</v></c></row>')),
        "100,000,000 cells",
    ),
    "recipe bytes": ("recipe.yaml", sparse(250_001), "250 kB"),
    "recipe aliases": ("recipe.yaml", text(lambda: ALIASES), "aliases"),
    "recipe nesting": ("recipe.yaml", text(lambda: "model: " + "[" * 32 + "]" * 32), "32 levels"),
    "recipe chain": ("recipe.yaml", chain_of_recipes, "32 recipes"),
    "class map": ("class_map.json", sparse(10**6 + 1), "1 MB"),
    "annotation bytes": ("outlines.geojson", sparse(10**8 + 1), "100 MB"),
    "GeoJSON nesting": ("outlines.geojson", text(lambda: "[" * 10**7), "64 deep"),
    "XML nesting": ("outlines.xml", text(lambda: "<a>" * 10**7), "64 deep"),
    "XML entities": ("outlines.xml", text(lambda: ENTITIES + '<Annotations a="&e9;"/>'), "XML entities"),
    "scribble": ("outlines.geojson", text(lambda: polygons(circle(20_001, 9999))), "10,000 crossings"),
    "PNG": ("image.png", png_header(9000), "80 megapixels"),
    "huge PNG": ("image.png", png_header(60_000), "80 megapixels"),
    "JPEG": ("image.jpg", jpeg_header, "80 megapixels"),
    "TIFF": ("image.tif", lambda path: tifffile.imwrite(path, shape=(9000, 9000), dtype="uint8"), "80 megapixels"),
}
NUMBERS = "<row>" + '<c t="n"><v>1234567.25</v></c>' * 100 + "</row>"
HEADER = "<row>" + "".join(f"<c><v>{number}</v></c>" for number in range(100)) + "</row>"
VERTICES = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in circle(100))
REGION = f"<Region>{VERTICES}</Region>"
# The file, how to write it, how much it holds, and the megabytes that reading it may take.
JUST_WITHIN = {
    "rows and cells": ("table.csv", text(lambda: grid(10**7, 10)), 10**8 - 10, 1500),
    "columns and cells": ("table.csv", text(lambda: grid(5000, 20_000)), 10**8 - 20_000, 1500),
    "workbook": ("table.xlsx", workbook(lambda: SHEET.format(HEADER + NUMBERS * 33_000)), 3_300_000, 300),
    "recipe": ("recipe.yaml", text(lambda: "where: {patient: [" + "a," * 124_000 + "]}"), 124_000, 200),
    "GeoJSON": ("outlines.geojson", text(lambda: polygons(*[circle(1000)] * 4300)), 4300, 1500),
    "XML": (
        "outlines.xml",
        text(lambda: f"<Annotations><Annotation>{REGION * 27_000}</Annotation></Annotations>"),
        27_000,
        1500,
    ),
    "crossings": ("outlines.geojson", text(lambda: polygons(circle(1001, 10))), 1, 200),
    "image": ("image.png", lambda path: Image.new("RGBA", (10_000, 8000)).save(path), 80_000_000, 2000),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("past") / name for name, _, _ in PAST.values()]
    for path, (_, write, _) in zip(paths, PAST.values(), strict=True):
        write(path)
    said = dict(zip(PAST, capped(200, paths), strict=True))
    for path in paths:
        path.unlink()
    return said


@pytest.mark.parametrize("case", PAST)
def test_a_file_past_a_limit_is_refused_by_name_in_little_memory(refusals, case):
    name, _, limit = PAST[case]
    assert re.search(f"{name}.*{limit}", str(refusals[case]))
    assert limit in DOCS.read_text(encoding="utf-8")


def test_the_cap_stops_a_reader_that_needs_more(tmp_path):
    Image.new("L", (8000, 8000)).save(tmp_path / "image.png", compress_level=1)
    assert capped(200, [tmp_path / "image.png"]) == ["out of memory"]


@pytest.mark.slow
@pytest.mark.parametrize("case", JUST_WITHIN)
def test_a_file_just_within_a_limit_is_read_in_memory_to_match(tmp_path, case):
    name, write, holds, megabytes = JUST_WITHIN[case]
    write(tmp_path / name)
    assert capped(megabytes, [tmp_path / name]) == [holds]
    (tmp_path / name).unlink()
