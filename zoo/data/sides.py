"""The ways to put rows on sides: by ratios or folds, by site, or as the table says."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from zoo.data.strata import STRATIFIED_RETRIES, UNTESTED_CLASS, UNTRAINED_CLASS, UNVALIDATED_CLASS, Side, deal
from zoo.errors import ZooError
from zoo.spec import SplitSpec

# A repeat, a fold, and each row's side.
Plans = Iterator[tuple[int, int, np.ndarray]]

NAMES = ("train", "validation", "test")
OUT, TRAIN, VALIDATION, TEST = -1, 0, 1, 2
RETRIES = 60
SMALL_COHORT = 200  # Groups. Among more, the first deal has room enough.


def on_one_side(sides: np.ndarray, ties: np.ndarray, choose: np.ufunc) -> np.ndarray:
    """Keep tied rows on only the least or the greatest of the sides that they are on."""
    tied = np.flatnonzero((ties >= 0) & (sides != OUT))
    homes = np.zeros(ties.max() + 1, sides.dtype)
    homes[ties[tied]] = sides[tied]
    choose.at(homes, ties[tied], sides[tied])
    kept = sides.copy()
    kept[tied[sides[tied] != homes[ties[tied]]]] = OUT
    return kept


@dataclass
class Dealer:
    """`groups` numbers each row's `unit` (OUT: on no side), and `weights` has a row for each group.

    `strays` counts the most rows that any one fold left out because their group was also on a more held-out side.
    """

    groups: np.ndarray
    weights: sparse.csr_array
    spec: SplitSpec
    unit: str
    origin: str
    strays: int = 0

    def dealt(self) -> Plans:
        """Deal each repeat, and again while that mends one of two faults.

        Validation may have had to take a training side's only patient with some class. Or the repeat may test just
        what an earlier one did, which would understate the spread.
        """
        seen: set[frozenset[int]] = set()
        # A class with one group is missing from the fold that tests that group, whatever is done.
        unavoidable = (self.weights.sign().sum(axis=0) == 1).sum() if self.spec.folds else 0
        for repeat, rng in self._repeats():
            least = None
            for retries in range(RETRIES):
                try:
                    folds = self._attempt(rng, retries)
                except ZooError:  # An uneven deal can leave a fold too few patients to validate on.
                    if least is None and retries + 1 == RETRIES:
                        raise
                    continue
                tested = frozenset(zlib.crc32(np.sort(self.groups[sides == TEST]).data) for sides in folds)
                faults = (max(sum(map(self._untrained, folds)) - unavoidable, 0), tested in seen)
                if least is None or faults < least:
                    least, best, best_tested = faults, folds, tested
                good_enough = not least[0] and (not least[1] or retries + 1 >= STRATIFIED_RETRIES)
                if good_enough or self.weights.shape[0] > SMALL_COHORT:
                    break
            seen.add(best_tested)
            yield from ((repeat, fold, sides) for fold, sides in enumerate(best))

    def by_site(self, sites: np.ndarray, weights: sparse.csr_array) -> Plans:
        """Hold out whole sites for the test. Validation takes patients of the training sites, so two sites will do."""
        train, validation, test = self.spec.ratios
        share = self.spec.validation if self.spec.folds else validation / (train + validation)
        for repeat, rng in self._repeats():
            if self.spec.folds:
                folds = self._folds(weights, sites, "site", rng)
            else:
                folds = [_of_rows(self._by_ratio(weights, (train + validation, 0, test), "site", rng), sites)]
            for fold, sides in enumerate(folds):
                yield repeat, fold, self._with_validation(self._without_strays(sides), share, rng)

    def given(self, stated: pd.Series, notes: list[str]) -> Plans:
        """Follow the table. Its test set stays whole: what shares an image with it leaves the other sides."""
        if blank := ((self.groups >= 0) & stated.isna().to_numpy()).sum():
            notes.append(f"{blank:,} rows have a blank split. They are left out.")
        stated = stated.where(self.groups >= 0).cat.remove_unused_categories()
        values = list(stated.cat.categories)
        if len(values) < 2 or ("train" not in values and not values[0].isdecimal()):
            raise ZooError(f"{self.origin}: the split column leaves no labelled rows to train on, or none to hold out.")
        if "train" not in values:
            folds = [np.where(stated == value, TEST, TRAIN) for value in sorted(values, key=int)]
        elif "test" not in values:
            notes.append("The table has no test set, so its validation set is scored, and kept from early stopping.")
            folds = [np.where(stated == "train", TRAIN, TEST)]
        else:
            folds = [stated.cat.set_categories(NAMES).cat.codes.to_numpy()]
        for repeat, rng in self._repeats():
            for fold, sides in enumerate(folds):
                sides = self._without_strays(np.where(stated.isna(), OUT, sides).astype(np.int8))
                share = 0 if (sides == VALIDATION).any() else self.spec.validation
                yield repeat, fold, self._with_validation(sides, share, rng)

    def _attempt(self, rng: np.random.Generator, retries: int) -> list[np.ndarray]:
        if not self.spec.folds:
            return [_of_rows(self._by_ratio(self.weights, self.spec.ratios, self.unit, rng, retries), self.groups)]
        folds = self._folds(self.weights, self.groups, self.unit, rng, retries)
        return [self._with_validation(sides, self.spec.validation, rng) for sides in folds]

    def _untrained(self, sides: np.ndarray) -> int:
        training = np.bincount(self.groups[sides == TRAIN], minlength=self.weights.shape[0]) > 0
        return int(((training @ self.weights == 0) & (self.weights.sum(axis=0) > 0)).sum())

    def _repeats(self) -> Iterator[tuple[int, np.random.Generator]]:
        return ((repeat, np.random.default_rng([self.spec.seed, repeat])) for repeat in range(self.spec.repeats))

    @property
    def _whim(self) -> bool:
        return self.spec.balance == "groups"  # The knapsack split asks for the best fit.

    def _by_ratio(
        self, weights: sparse.csr_array, ratios: Sequence[float], unit: str, rng: np.random.Generator, retries: int = 0
    ) -> np.ndarray:
        penalties = (UNTRAINED_CLASS, UNVALIDATED_CLASS, UNTESTED_CLASS)
        used = np.flatnonzero(ratios)
        if weights.shape[0] < len(used):
            raise ZooError(
                f"{self.origin} has too few {unit}s: {weights.shape[0]} with labels cannot fill "
                f"{' and '.join(NAMES[side] for side in used)}. Add {unit}s, or do without validation "
                "(--split.ratios '[0.8, 0, 0.2]', or --split.validation 0 with folds or a split column)."
            )
        sides = [Side(ratios[side] / sum(ratios), lacks=penalties[side]) for side in used.tolist()]
        return used[deal(weights, sides, rng, self._whim, retries)]

    def _folds(
        self, weights: sparse.csr_array, codes: np.ndarray, unit: str, rng: np.random.Generator, retries: int = 0
    ) -> list[np.ndarray]:
        count = self.spec.folds
        if weights.shape[0] < count:
            raise ZooError(
                f"{self.origin} has too few {unit}s for {count} folds: {weights.shape[0]} with labels, counting those "
                f"that share an image as one. Add {unit}s, or lower --split.folds."
            )
        # A fold that hoarded a class would be tested on it by a model that never saw it.
        sides = [Side(1 / count, lacks=UNTESTED_CLASS, hoards=UNTRAINED_CLASS)] * count
        chosen = deal(weights, sides, rng, self._whim, retries)
        return [_of_rows(np.where(chosen == fold, TEST, TRAIN), codes) for fold in range(count)]

    def _with_validation(self, sides: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        if not share:
            return sides
        training = np.flatnonzero(np.bincount(self.groups[sides == TRAIN], minlength=1))
        chosen = np.full(self.weights.shape[0], OUT)
        chosen[training] = self._by_ratio(self.weights[training], (1 - share, share, 0), f"training {self.unit}", rng)
        return np.where(sides == TRAIN, _of_rows(chosen, self.groups), sides)

    def _without_strays(self, sides: np.ndarray) -> np.ndarray:
        kept = on_one_side(sides, self.groups, np.maximum)
        self.strays = max(self.strays, int((kept != sides).sum()))
        if not (kept == TRAIN).any():
            raise ZooError(f"{self.origin}: every training row shares a patient or an image with a held-out one.")
        return kept


def _of_rows(sides: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.append(sides, OUT).astype(np.int8)[codes]
