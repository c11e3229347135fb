"""A table's headings: which columns zoo knows, and how people spell them."""

import re
import unicodedata

# Other headings for each known column, by `column_key`. The earliest that a table has is taken.
SPELLINGS = {
    "name": ("tile", "tilename", "tileid", "patch", "patchname", "patchid", "imagename"),
    "slide": ("slideid", "slidename", "wsi", "wsiid"),
    "patient": (
        *("patientid", "casesubmitterid", "bcrpatientbarcode", "caseid", "case", "patientidentifier"),
        *("patientnumber", "patientno", "subjectid", "subject", "participantid", "participant"),
    ),
    "path": ("slidepath", "filepath", "imagepath", "wsipath", "filename", "file"),
    "site": ("siteid", "centre", "center", "institution", "hospital", "tissuesourcesite"),
    "mpp": ("micronsperpixel",),
    "split": (),
    "stain": (),
    "annotations": ("annotation",),
}
ID_HEADINGS = frozenset(key for known in ("name", "slide", "patient", "path") for key in (known, *SPELLINGS[known]))


def column_key(name: str) -> str:
    """Return a heading without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
