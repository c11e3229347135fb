"""Made-up glioma patients, and the signal that each of their labels plants in their tissue."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from zoo.synthetic.tiles import patient_name, site_name
from zoo.synthetic.tissue import Look

# Column: its plain value, its altered value, and the structure that the altered value plants.
MARKERS = {
    "idh": ("wildtype", "mutant", "microcysts"),
    "codeletion": ("intact", "codeleted", "vacuoles"),
    "cdkn2ab": ("intact", "deleted", "blood"),
    "atrx": ("wildtype", "mutant", "gemistocytes"),
    "tp53": ("wildtype", "mutant", "haemosiderin"),
    "cic": ("wildtype", "mutant", "calcium"),
    "egfr": ("normal", "amplified", "haematoidin"),
    "chr7_10": ("absent", "present", "pigment"),
}
SIGNALS = ("malignancy", "grade", *MARKERS, "tmb")
# Histological grade (0: benign) and altered markers. Patients take these in turn, and any run of them is mixed. As
# under WHO 2021, codeletion needs IDH, goes with CIC, and excludes ATRX and grade 4; EGFR and 7/10 exclude IDH.
PROFILES = (
    (2, "idh codeletion cic"),
    (4, "egfr chr7_10 cdkn2ab"),
    (0, ""),
    (3, "idh atrx tp53"),
    (3, "egfr cdkn2ab"),
    (4, "idh atrx tp53 cdkn2ab"),
    (2, "chr7_10 tp53"),
    (4, "egfr tp53"),
    (3, "idh codeletion cic cdkn2ab"),
    (0, ""),
    (4, "idh atrx"),
    (2, "idh atrx"),
    (2, "egfr chr7_10"),
    (4, "chr7_10 cdkn2ab"),
    (3, "idh codeletion"),
    (4, "idh atrx tp53"),
    (0, ""),
    (2, "idh atrx tp53 cdkn2ab"),
    (3, "chr7_10"),
    (4, "egfr chr7_10"),
)
NUCLEI = {2: (13.0, 2.8), 3: (11.5, 3.0), 4: (9.0, 3.4)}


def make_patients(count: int, sites: int = 2, seed: int = 0) -> pd.DataFrame:
    """Return one row per patient. Benign ones have no grade, markers or mutational burden."""
    rng = np.random.default_rng(seed)
    sexes = rng.permutation(np.resize(["female", "male"], count)).tolist()
    rows = []
    for number, turn in enumerate(rng.permutation(count)):
        lap, profile = divmod(turn, len(PROFILES))
        grade, altered = PROFILES[profile]
        row: dict[str, Any] = {
            "patient": patient_name(number, seed),
            # Each profile visits every site, so no label is confounded with it.
            "site": site_name((profile + lap) % sites),
            "age": round(rng.normal(44 if "idh" in altered else 58, 9)),
            "sex": sexes[number],
            "malignancy": "malignant" if grade else "benign",
        }
        if grade:
            row["grade"] = str(grade)
            row |= {column: values[column in altered.split()] for column, values in MARKERS.items()}
            row["tmb"] = round(max(0.1, rng.uniform(0.3, 5) + 0.02 * (row["age"] - 50)), 2)
        rows.append(row)
    return pd.DataFrame(rows, columns=["patient", "site", "age", "sex", *SIGNALS])


def look_of(patient: Mapping[Any, Any], signals: Collection[str]) -> Look:
    """Return the tissue that carries a patient's `signals`. That of a benign patient is the plain `Look()`."""
    if patient["malignancy"] == "benign":
        return Look()
    structures = {
        structure: 1.0
        for column, (_, altered, structure) in MARKERS.items()
        if column in signals and patient[column] == altered
    }
    if "tmb" in signals:
        structures["fibres"] = patient["tmb"] / 4
    if "grade" in signals:
        return Look(*NUCLEI[int(patient["grade"])], structures)
    return Look(*NUCLEI[3], structures) if "malignancy" in signals else Look(structures=structures)
