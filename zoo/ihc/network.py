"""A convolutional autoencoder for each of the two stains, run side by side as the two groups of each layer."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.slides.stains import H_DAB

STAINS = ("haematoxylin", "dab")
WIDTHS = (1, 8, 16, 8)
FEATURES = tuple(
    f"{stain}_{n}_{measure}" for measure in ("mean", "spread") for stain in STAINS for n in range(WIDTHS[-1])
)


class StainEncoder(nn.Module):
    """Turns normalised patches into features that describe how each stain is spread over a region."""

    unmix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unmix", torch.tensor(np.linalg.pinv(H_DAB), dtype=torch.float32).contiguous())
        layers: list[nn.Module] = []
        for narrow, wide in pairwise(WIDTHS):
            layers += [nn.Conv2d(2 * narrow, 2 * wide, 4, stride=2, padding=1, groups=2), nn.LeakyReLU(0.1)]
        self.layers = nn.Sequential(*layers)

    def separate(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, 2, h, w) stains of uint8 (n, h, w, 3) patches, and the (n, 1, h, w) mask of their regions."""
        stains = -torch.log(patches.clamp(min=1) / 255) @ self.unmix
        # Density grows without bound as a pixel nears black, where it says least.
        return stains.clamp(0, 2).permute(0, 3, 1, 2), (patches[:, None, :, :, 0] < 255).float()

    def forward(self, patches: Tensor) -> Tensor:
        """Return each code channel's mean and spread over the region, which leave out where in it a stain lies."""
        stains, inside = self.separate(patches)
        code = self.layers(stains)
        weight = functional.adaptive_avg_pool2d(inside, code.shape[2:])
        weight = weight / weight.sum((2, 3), keepdim=True).clamp(min=1e-6)
        mean = (code * weight).sum((2, 3), keepdim=True)
        return torch.cat([mean.flatten(1), ((code - mean) ** 2 * weight).sum((2, 3)).sqrt()], dim=1)


def stain_decoder() -> nn.Sequential:
    layers: list[nn.Module] = []
    for wide, narrow in pairwise(WIDTHS[::-1]):
        layers += [nn.ConvTranspose2d(2 * wide, 2 * narrow, 4, stride=2, padding=1, groups=2), nn.LeakyReLU(0.1)]
    return nn.Sequential(*layers[:-1])
