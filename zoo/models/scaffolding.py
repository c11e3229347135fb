"""Building a network whose every weight is about to be replaced by a stored one."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from zoo.errors import ZooError

# Room for what is computed rather than stored, such as attention masks.
SPARE_NUMBERS = 50_000_000
# A tensor costs memory and time however small it is.
LEAST_NUMBERS = 10_000

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_DRAWS = {"uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "xavier_uniform_"}


class Scaffolding(TorchFunctionMode):
    """In this thread alone, skip random initialisation, and refuse a network far larger than its `supplied` weights.

    Drawing would move the host's seed, and restoring the seed afterwards would undo the draws of its other threads.
    """

    def __init__(self, supplied: int) -> None:
        super().__init__()
        self._left = 2 * supplied + SPARE_NUMBERS

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        if func in _FACTORIES:
            unallocated: dict[str, Any] = kwargs | {"device": "meta"}
            self._left -= max(LEAST_NUMBERS, torch.empty(*args, **unallocated).numel())
            if self._left < 0:
                raise ZooError(
                    "The model's config describes a network far larger than its weights. "
                    "Ask its author for a sound copy."
                )
            return torch.empty(*args, **kwargs).fill_(func is torch.ones)
        return func(*args, **kwargs)
