"""The keys of an IHC recipe."""

from dataclasses import dataclass, field

from zoo.errors import ZooError
from zoo.ihc.rule import CALLS
from zoo.spec import Spec, SplitSpec, Task
from zoo.spec.recipe import BaseRecipe

DEFAULT_RECIPE = "dlbcl-hans"
STAINING = Task("staining", CALLS)


@dataclass(frozen=True)
class RegionSpec(Spec):
    """Superpixels about `size_um` across. One is positive where `positive_share` of its cells' area is.

    With nothing fitted, a pixel is positive from a DAB optical density (base 10, as viewers show it) of `dab_density`.
    """

    size_um: float = 60.0
    positive_share: float = 0.3
    dab_density: float = 0.2

    def __post_init__(self) -> None:
        if not 5 <= self.size_um <= 500:
            raise ZooError(f"A region is 5 to 500 microns across, not {self.size_um:g}.")
        if not (0 < self.positive_share <= 1 and 0 < self.dab_density < 2):
            raise ZooError("A region takes a positive share above 0 and up to 1, and a DAB density between 0 and 2.")


@dataclass(frozen=True)
class AutoencoderSpec(Spec):
    """It trains for `steps` batches, so that its cost does not grow with the cohort."""

    steps: int = 300
    batch_size: int = 64
    learning_rate: float = 0.005

    def __post_init__(self) -> None:
        if not min(self.steps, self.batch_size, self.learning_rate) > 0:
            raise ZooError("The autoencoder's steps, batch size and learning rate must be above 0.")


@dataclass(frozen=True)
class IhcRecipe(BaseRecipe):
    """`regions_per_slide` caps each of a slide's positive, negative and unlabelled regions that are kept for training.

    `regularisation` is the inverse of the logistic regression's C.
    """

    command: str = "ihc"
    regions: RegionSpec = field(default_factory=RegionSpec)
    regions_per_slide: int = 300
    autoencoder: AutoencoderSpec = field(default_factory=AutoencoderSpec)
    regularisation: float = 1.0
    split: SplitSpec = field(default_factory=lambda: SplitSpec(folds=4, validation=0))

    def __post_init__(self) -> None:
        if not min(self.regions_per_slide, self.regularisation) > 0:
            raise ZooError("regions_per_slide and regularisation must be above 0.")
        if self.split.by in ("tile", "inferred"):
            raise ZooError("An IHC cohort is split by patient, slide or site, since whole slides are scored.")
