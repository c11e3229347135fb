"""Tables and folders as people leave them."""

import csv
import io
import re
import unicodedata

import openpyxl

HEADINGS = {"patient": "Patient ID"}
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(58)


def nfd(text):
    return unicodedata.normalize("NFD", text)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def _text(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def _windows(header, row):
    files = ("path", "annotations", "mask")
    return [cell.replace("/", "\\") if name in files else cell for name, cell in zip(header, row, strict=True)]


def excel(rows, path):
    """A German Excel's CSV, typed by hand."""
    header, *body = rows
    blank = [""] * len(header)
    body = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) + " " for cell in _windows(header, row)] for row in body]
    headings = [f" {HEADINGS.get(name, name.upper())}" for name in header]
    rows = [["Studie 2024", *blank[1:]], blank, headings, body[0], blank, *body[1:], blank]
    path.with_suffix(".csv").write_bytes(_text(rows, delimiter=";").encode("utf-8-sig"))
    return path.with_suffix(".csv")


def cbioportal(rows, path):
    header, *body = rows
    comments = [["#" + header[0].title(), *header[1:]], ["#STRING", *["STRING"] * (len(header) - 1)]]
    headings = ["case_id" if name == "patient" else name for name in header]
    path.with_suffix(".tsv").write_bytes(_text([*comments, headings, *body], delimiter="\t").encode())
    return path.with_suffix(".tsv")


def workbook(rows, path):
    header, *body = rows
    book = openpyxl.Workbook()
    body = [
        [float(c) if re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", c) else c for c in _windows(header, row)] for row in body
    ]
    for row in (["Cohort"], [], [HEADINGS.get(name, name) for name in header], [], *body):
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path.with_suffix(".XLSX"))
    return path.with_suffix(".XLSX")


FORMS = (excel, cbioportal, workbook)


def litter(folder):
    """Leave what a Mac does on a shared disk."""
    for path in list(folder.rglob("[!.]*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
        path.with_name(".DS_Store").write_bytes(b"\0\0\0\1Bud1")
