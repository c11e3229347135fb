"""Gated attention over a slide's tile features (Ilse et al., 2018), trained after the encoder.

The heads are linear, so weighing features equals weighing the tiles' logits: each tile keeps its own row in the
prediction table, with an attention logit beside it, and pooling needs no model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from zoo.progress import track
from zoo.spec import Task
from zoo.training.losses import TaskLoss

HIDDEN = 64
STEPS = 400
BAGS_PER_STEP = 16
TILES_PER_BAG = 256
CHECK_EVERY = 20
SCALING_TILES = 5000
MOST_VALIDATION_TILES = 4096


@dataclass(frozen=True)
class Bags:
    """Each bag's positions in a (tiles, views, width) array of features, and its (bags, tasks) targets."""

    members: Sequence[np.ndarray]
    targets: np.ndarray


class GatedAttention(nn.Module):
    def __init__(self, width: int, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.sizes = [task.outputs for task in tasks]
        self.content, self.gate = nn.Linear(width, HIDDEN), nn.Linear(width, HIDDEN)
        self.attend, self.head = nn.Linear(HIDDEN, len(tasks)), nn.Linear(width, sum(self.sizes))

    def forward(self, bags: Sequence[Tensor]) -> list[Tensor]:
        """Return each task's outputs, a row per bag."""
        tiles = nn.functional.dropout(torch.cat(list(bags)), 0.1, self.training)
        scores = self.attend(self.content(tiles).tanh() * self.gate(tiles).sigmoid())
        outputs = self.head(tiles)
        each_output = scores.repeat_interleave(torch.tensor(self.sizes), dim=1)
        lengths = [len(bag) for bag in bags]
        pairs = zip(each_output.split(lengths), outputs.split(lengths), strict=True)
        return list(torch.stack([(score.softmax(0) * part).sum(0) for score, part in pairs]).split(self.sizes, dim=1))


def fit_attention(
    features: np.ndarray, train: Bags, validation: Bags, tasks: Sequence[Task], seed: int
) -> dict[str, np.ndarray]:
    """Return heads and attention as maps from raw features, at the step with the lowest validation loss."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def sample(members: np.ndarray, most: int) -> np.ndarray:
        return features[np.sort(rng.permutation(members)[:most])].mean(axis=1)

    some = sample(np.concatenate(train.members), SCALING_TILES)
    mean, sd = some.mean(axis=0), some.std(axis=0) + 1e-3 * some.std() + 1e-12
    losses = [TaskLoss(task, "weighted", 0.0) for task in tasks]
    for loss, targets in zip(losses, train.targets.T, strict=True):
        loss.adapt(targets)
    network = GatedAttention(features.shape[2], tasks)

    def bag_loss(members: Sequence[np.ndarray], targets: np.ndarray, most: int) -> Tensor:
        outputs = network([torch.from_numpy((sample(bag, most) - mean) / sd) for bag in members])
        parts = zip(losses, outputs, torch.from_numpy(targets).T, strict=True)
        return torch.stack([loss(part, truth).mean() / loss.labelled_share for loss, part, truth in parts]).mean()

    optimiser = torch.optim.AdamW(network.parameters(), lr=2e-3, weight_decay=0.05)
    best_loss, best = np.inf, network.state_dict()
    for step in track(range(1, STEPS + 1), "Training attention"):
        chosen = rng.permutation(len(train.members))[:BAGS_PER_STEP]
        network.train()
        optimiser.zero_grad()
        bag_loss([train.members[bag] for bag in chosen], train.targets[chosen], TILES_PER_BAG).backward()
        optimiser.step()
        if step % CHECK_EVERY == 0 and len(validation.members):
            network.eval()
            with torch.no_grad():
                pairs = zip(validation.members, validation.targets, strict=True)
                held = sum(float(bag_loss([bag], truth[None], MOST_VALIDATION_TILES)) for bag, truth in pairs)
            if held < best_loss:
                best_loss, best = held, {name: tensor.clone() for name, tensor in network.state_dict().items()}

    weights = {name: tensor.numpy().astype(np.float64) for name, tensor in best.items()}
    for layer in ("content", "gate", "head"):
        weights[f"{layer}.weight"] /= sd
        weights[f"{layer}.bias"] -= weights[f"{layer}.weight"] @ mean
    means, sds = np.repeat([[loss.mean, loss.sd] for loss in losses], network.sizes, axis=0).T
    weights["weight"] = weights.pop("head.weight") * sds[:, None]
    weights["bias"] = weights.pop("head.bias") * sds + means
    return {name: array.astype(np.float32) for name, array in weights.items()}
