"""Fitting everything anew in each fold, so that no held-out patient shapes the encoder, classifier or thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from zoo.data.splits import Split
from zoo.data.store import TileStore
from zoo.errors import ZooError
from zoo.ihc.autoencoder import train_encoder
from zoo.ihc.blocks import Block
from zoo.ihc.model import RegionModel, Settings, features
from zoo.ihc.network import FEATURES, StainEncoder
from zoo.ihc.rule import CALLS, MARKERS, PAPER_THRESHOLDS
from zoo.ihc.scoring import opened
from zoo.ihc.spec import STAINING, IhcRecipe
from zoo.ihc.subtyping import patient_percents
from zoo.ihc.thresholds import fit_thresholds, patient_rows
from zoo.predictions.table import IDS, PLACE
from zoo.progress import track
from zoo.tabular.model import TabularModel

CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Outcome:
    """`rows` are held-out predictions: of regions, each with its store `row`, and of patients."""

    model: RegionModel
    rows: pd.DataFrame
    fold_thresholds: list[dict[str, float]]
    curves: list[pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Learner:
    """Learns from, and predicts, the sampled `regions` of given slides."""

    store: TileStore
    regions: pd.DataFrame
    recipe: IhcRecipe
    settings: Settings

    def check(self, slides: pd.DataFrame) -> None:
        for call in set(CALLS) - set(self._labelled(slides)["label"]):
            which = "one fold's training slides" if self.regions["label"].eq(call).any() else "the slides"
            raise ZooError(
                f"{slides.attrs['origin']}: no region of {which} is marked {call}. On several patients' slides, give "
                f"outlines the class {call.title()}, or paint masks {'red' if call == CALLS[1] else 'blue'}."
            )

    def learn(self, slides: pd.DataFrame) -> tuple[RegionModel, pd.DataFrame]:
        rows = np.flatnonzero(self.regions["slide"].isin(slides["slide"]))
        encoder, curve = train_encoder(self.store, rows, self.recipe.autoencoder, self.recipe.seed)
        labelled = self._labelled(slides)
        frame = self._features(encoder, labelled).assign(**{STAINING.truth: labelled["label"]})
        # Balanced, since how much of each class was outlined says nothing of how common it is.
        estimator = LogisticRegression(C=1 / self.recipe.regularisation, class_weight="balanced", max_iter=1000)
        return RegionModel(encoder, TabularModel.fit(estimator, frame, FEATURES, STAINING), self.settings), curve

    def predict(self, model: RegionModel, slides: pd.DataFrame) -> pd.DataFrame:
        labelled = self._labelled(slides)
        known = labelled[[*IDS, *PLACE, "dab_share"]].assign(row=labelled.index, **{STAINING.truth: labelled["label"]})
        return known.join(model.classifier.predict(self._features(model.encoder, labelled)))

    def _labelled(self, slides: pd.DataFrame) -> pd.DataFrame:
        return self.regions[self.regions["slide"].isin(slides["slide"]) & self.regions["label"].notna()]

    def _features(self, encoder: StainEncoder, regions: pd.DataFrame) -> pd.DataFrame:
        reader, values = self.store.reader(), np.empty((len(regions), len(FEATURES)))
        for start in range(0, len(regions), CHUNK):
            patches = np.stack([reader.pixels(row) for row in regions.index[start : start + CHUNK]])
            values[start : start + CHUNK] = features(encoder, patches)
        return pd.DataFrame(values, regions.index, list(FEATURES))


def cross_validate(learner: Learner, slides: pd.DataFrame, split: Split, truths: pd.DataFrame | None) -> Outcome:
    """Fit and test each fold. The model kept is a lone fold's own, or else one more fitted on all the slides."""
    # Nothing is tuned or stopped early, so validation slides are trained on, unless they are the only ones held out.
    sides = [(np.r_[f.train, f.validation], f.test) if len(f.test) else (f.train, f.validation) for f in split.folds]
    training = [slides.loc[train] for train, _ in sides] + [slides] * (len(sides) > 1)
    for each in training[::-1]:
        learner.check(each)
    models, curves = zip(*(learner.learn(each) for each in track(training, "Fitting")), strict=True)
    percents = (
        [patient_percents(slides.assign(**counts)) for counts in _count(slides, models)] if truths is not None else []
    )
    cuts = [
        fit_thresholds(percent[percent.index.isin(each["patient"])], truths)
        for percent, each in zip(percents, training, strict=False)
    ]
    rows = []
    for number, (fold, (_, test)) in enumerate(zip(split.folds, sides, strict=True)):
        parts = [learner.predict(models[number], slides.loc[test])]
        if truths is not None:
            unseen = slides.loc[test, "patient"].dropna().unique()
            unseen = unseen[~pd.Series(unseen).isin(training[number]["patient"]).to_numpy()]
            parts.append(patient_rows(percents[number].loc[unseen], truths, cuts[number]))
            # A patient's threshold is pooled over all their rows, so their regions' must state it too.
            stated = {f"threshold.{marker}": cut / 100 for marker, cut in (PAPER_THRESHOLDS | cuts[number]).items()}
            parts = [part.assign(**stated) for part in parts]
        rows += [part.assign(fold=fold.fold, repeat=fold.repeat) for part in parts]
    model = replace(models[-1], settings=replace(learner.settings, thresholds=cuts[-1] if cuts else {}))
    return Outcome(model, pd.concat(rows, ignore_index=True), cuts[: len(sides)], list(curves))


def _count(slides: pd.DataFrame, models: Sequence[RegionModel]) -> list[dict[str, np.ndarray]]:
    """Count each slide's regions, and those that each model calls positive, in one pass over the whole slide."""

    def count(block: Block) -> list[int]:
        patches = block.patches()
        return [len(patches), *(int((model.probability(patches) >= STAINING.threshold).sum()) for model in models)]

    counts, settings = np.zeros((len(slides), 1 + len(models)), int), models[0].settings
    wanted = np.flatnonzero(slides["stain"].str.lower().isin(MARKERS) & slides["patient"].notna())
    for position in track(wanted, "Scoring slides"):
        with opened(slides.iloc[position].to_dict(), settings.regions) as stained:
            counts[position] = sum(map(np.array, stained.map(count, settings.reference)))
    return [{"regions": counts[:, 0], "positive_regions": positive} for positive in counts.T[1:]]
