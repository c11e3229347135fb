"""Adult diffuse glioma types under WHO CNS5 (2021), from IDH, 1p/19q, CDKN2A/B and grade.

The rules are those of CHARM (Nasrallah et al., Med 2023), which calls every IDH-wildtype tumour a glioblastoma. They
run on pandas' three-valued booleans, so a missing marker leaves a label missing only where it could change the answer.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

Facts = Mapping[str, pd.Series]


@dataclass(frozen=True)
class Marker:
    """A yes-or-no fact, with its usual spellings as patterns. Bare numbers are not among them: codings differ."""

    choices: tuple[str, ...]
    yes: str
    no: str

    def read(self, text: str) -> bool | None:
        """Return what a value says, or None where it is no spelling of either answer."""
        key = re.sub(r"[\s_-]+|\.0+$", "", text.lower())
        return True if re.fullmatch(self.yes, key) else False if re.fullmatch(self.no, key) else None

    def knows(self, text: str) -> bool:
        return self.read(text) is not None

    def canonical(self, text: str) -> str | None:
        """Return the one of `choices` that a value spells."""
        if (answer := self.read(text)) is None:
            return None
        if len(self.choices) == 2:
            return self.choices[answer]
        numeral = re.sub(r"[^1-4i]", "", text.lower())
        return "4" if answer else numeral if numeral.isdigit() else str(len(numeral))


YES, NO = "yes|true|positive|present", "no|false|negative|absent"
MARKERS = {
    "idh": Marker(("wildtype", "mutant"), f"(idh)?(mut|mutant|mutated)|{YES}", f"(idh)?(wt|wildtype)|{NO}"),
    "codeletion": Marker(
        ("intact", "codeleted"), f"codel(eted|etion)?|{YES}", f"no[nt]?codel(eted|etion)?|intact|retained|{NO}"
    ),
    "cdkn2ab": Marker(
        ("intact", "deleted"), f"deleted|homdel|hd|homozygousdeletion|{YES}", f"no[nt]deleted|intact|retained|{NO}"
    ),
    "grade": Marker(("2", "3", "4"), "(who)?(g|grade)?(4|iv)", "(who)?(g|grade)?([123]|i{1,3})"),
}


@dataclass(frozen=True)
class Rule:
    """`conditions` gives, from the markers in `needs`, one condition for each of `classes`."""

    classes: tuple[str, ...]
    needs: tuple[str, ...]
    conditions: Callable[[Facts], tuple[pd.Series, ...]]

    def apply(self, facts: Facts) -> pd.Series:
        met = self.conditions(facts)
        codes = np.select([condition.fillna(False).to_numpy(bool) for condition in met], list(range(len(met))), -1)
        return pd.Series(pd.Categorical.from_codes(codes, self.classes), index=met[0].index)


def _types(facts: Facts) -> tuple[pd.Series, ...]:
    mutant, codeleted = facts["idh"], facts["codeletion"]
    return mutant & codeleted, mutant & ~codeleted, ~mutant


def _subtypes(facts: Facts) -> tuple[pd.Series, ...]:
    oligodendroglioma, astrocytoma, _ = _types(facts)
    grade4 = facts["grade"] | facts["cdkn2ab"]
    return oligodendroglioma, astrocytoma & ~grade4, astrocytoma & grade4


RULES = {
    "who2021": Rule(("oligodendroglioma", "astrocytoma", "glioblastoma"), ("idh", "codeletion"), _types),
    "idh_mutant_subtype": Rule(
        ("oligodendroglioma", "astrocytoma_low_grade", "astrocytoma_grade_4"), tuple(MARKERS), _subtypes
    ),
}


def contradictions(answers: pd.DataFrame) -> pd.Series:
    """Say, for each row of labels or predicted classes, what in it cannot hold together under WHO 2021 (else "").

    Reads the columns idh, codeletion, cdkn2ab, who2021 and idh_mutant_subtype that are there. The subtype is an
    answer to "if IDH-mutant, which?", so it counts only where the row is not called IDH-wildtype.
    """

    def says(column: str, read: Callable[[str], bool | None]) -> pd.Series:
        codes, values = pd.factorize(answers[column]) if column in answers else (np.full(len(answers), -1), [])
        facts = pd.array([*(read(str(value)) for value in values), None], dtype="boolean")
        return pd.Series(facts[codes], index=answers.index)

    def is_class(column: str, name: str) -> pd.Series:
        return says(column, lambda text: text.lower() == name if text.lower() in RULES[column].classes else None)

    mutant, codeleted, deleted = (says(name, MARKERS[name].read) for name in ("idh", "codeletion", "cdkn2ab"))
    oligo, astro, glioblastoma = (is_class("who2021", name) for name in RULES["who2021"].classes)
    applies = mutant.fillna(True) & ~glioblastoma.fillna(False)
    sub_oligo, sub_low, _ = (is_class("idh_mutant_subtype", name) for name in RULES["idh_mutant_subtype"].classes)
    clashes = {
        "1p/19q-codeleted yet IDH-wildtype": codeleted & ~mutant,
        "glioblastoma yet IDH-mutant": glioblastoma & mutant,
        "glioblastoma yet 1p/19q-codeleted": glioblastoma & codeleted,
        "oligodendroglioma yet IDH-wildtype": oligo & ~mutant,
        "oligodendroglioma yet not codeleted": (oligo | (applies & sub_oligo)) & ~codeleted,
        "astrocytoma yet IDH-wildtype": astro & ~mutant,
        "astrocytoma yet 1p/19q-codeleted": (astro | (applies & ~sub_oligo)) & codeleted,
        "type and IDH-mutant subtype differ": applies & ((oligo & ~sub_oligo) | (astro & sub_oligo)),
        "low-grade astrocytoma yet CDKN2A/B deleted": applies & sub_low & deleted,
    }
    found = sum(clash.fillna(False).to_numpy(int) << bit for bit, clash in enumerate(clashes.values()))
    codes, kinds = pd.factorize(found)
    texts = np.array(["; ".join(text for bit, text in enumerate(clashes) if kind >> bit & 1) for kind in kinds], object)
    return pd.Series(texts[codes], index=answers.index, name="contradiction")
