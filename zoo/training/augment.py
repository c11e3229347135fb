"""Augmentation. The only module that imports albumentations, which is frozen and may have to be replaced."""

import copy
import inspect
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import albumentations
import cv2
import numpy as np

from zoo.errors import ZooError, suggestion

# Ruifrok and Johnston's optical densities of haematoxylin, eosin and DAB; the third stands for whatever else is there.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_STAINS /= np.linalg.norm(_STAINS, axis=1, keepdims=True)
_UNMIX = np.linalg.inv(_STAINS)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


class StainJitter(albumentations.ImageOnlyTransform):
    """Restain a tile: vary each stain's amount and colour, the section's thickness and the lamp.

    At `strength` 0 it changes nothing, unlike albumentations' HEStain. At 0.5 an amount varies by up to e**0.5.
    """

    def __init__(self, strength: float = 0.5, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.strength = strength

    def get_params(self) -> dict[str, Any]:
        rng, strength = self.random_generator, self.strength
        amounts = np.exp(strength * (rng.uniform(-1, 1, 3) + rng.uniform(-0.5, 0.5)))
        colours = _STAINS + rng.normal(0, 0.15 * strength, (3, 3))
        lamp = np.log(256) + strength * rng.uniform(-0.1, 0.1, 3)
        return {"matrix": np.column_stack([-((_UNMIX * amounts) @ colours).T, lamp]).astype(np.float32)}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return cv2.convertScaleAbs(cv2.exp(cv2.transform(cv2.LUT(img, _DENSITY), params["matrix"])), beta=-1)


class D4(albumentations.D4):
    """The same flips and turns, by OpenCV. NumPy copies a turned view byte by byte, which is slow."""

    def apply(self, img: np.ndarray, group_element: str, **params: Any) -> np.ndarray:
        turned = cv2.transpose(img) if group_element in ("t", "r90", "r270", "hvt") else img
        axes = {"v": 0, "r90": 0, "h": 1, "r270": 1, "r180": -1, "hvt": -1}.get(group_element)
        return turned if axes is None else cv2.flip(turned, axes)


class Augmenter:
    """A pipeline from a recipe: `Name` or `{Name: {argument: value}}` each, nested under `transforms` for OneOf.

    A transform's `size` defaults to the network's input. Threads may share it.
    """

    def __init__(self, steps: Sequence[Any], size_px: int) -> None:
        self._pipeline = albumentations.Compose([_build(step, size_px) for step in steps], strict=True)
        self._idle: list[Any] = []
        for transform in self._pipeline.transforms:
            try:
                transform(image=np.full((size_px, size_px, 3), 128, np.uint8), force_apply=True)
            except Exception as error:  # Each transform fails in its own way.
                name = type(transform).__name__
                raise ZooError(f"data.augment: {name} fails on a view of {size_px} px: {error}") from error

    def __call__(self, views: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        try:
            pipeline = self._idle.pop()
        except IndexError:  # A pipeline holds its random state, so each thread needs its own.
            pipeline = copy.deepcopy(self._pipeline)
        # One shared state: `set_random_seed` gives every transform the same seed, so both flips would fire together.
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**62))))
        augmented = [pipeline(image=np.ascontiguousarray(view))["image"] for view in views]
        self._idle.append(pipeline)
        return augmented


def _build(step: Any, size_px: int) -> Any:
    known = {
        name: kind
        for name, kind in vars(albumentations).items()
        if isinstance(kind, type) and issubclass(kind, albumentations.BasicTransform | albumentations.BaseCompose)
    } | {"StainJitter": StainJitter, "D4": D4}
    name, given = next(iter(step.items())) if isinstance(step, Mapping) and len(step) == 1 else (step, {})
    if not isinstance(name, str) or not isinstance(given or {}, Mapping):
        raise ZooError(f"data.augment: write each transform as Name or {{Name: {{argument: value}}}}, not {step}.")
    if name not in known:
        raise ZooError(f"data.augment: there is no transform {name}. {suggestion(name, known)}")
    if name in ("Normalize", "ToFloat", "ToTensorV2"):
        raise ZooError(f"data.augment: remove {name}. Tiles stay uint8 until the network normalises them.")
    arguments, accepted = dict(given or {}), inspect.signature(known[name]).parameters
    for key in arguments.keys() - accepted.keys():  # albumentations would only warn.
        raise ZooError(f"data.augment: {name} has no argument {key}. {suggestion(key, accepted)}")
    if "transforms" in arguments:
        arguments["transforms"] = [_build(inner, size_px) for inner in arguments["transforms"]]
    if "size" in accepted:
        arguments.setdefault("size", (size_px, size_px))
    try:
        with warnings.catch_warnings(action="ignore"):
            return known[name](**arguments)
    except (TypeError, ValueError) as error:
        raise ZooError(f"data.augment: {name} cannot take {given}: {' '.join(str(error).split())}") from error
