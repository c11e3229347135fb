"""Where mixed precision would be slower than fp32."""

from typing import Any

import torch
from torch import Tensor, nn


def keep_depthwise_in_fp32(network: nn.Module) -> None:
    """oneDNN lacks fast bf16 kernels for most depthwise gradients, which made EfficientNet slower than in fp32."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
            layer.register_forward_pre_hook(_leave_autocast)
            layer.register_forward_hook(_return_to_autocast, always_call=True)


def _leave_autocast(layer: Any, inputs: tuple[Tensor, ...]) -> Tensor | None:
    layer.left_autocast = inputs[0].is_cpu and inputs[0].requires_grad and torch.is_autocast_enabled("cpu")
    if not layer.left_autocast:
        return None
    torch.set_autocast_enabled("cpu", False)
    return inputs[0].float()


def _return_to_autocast(layer: Any, _inputs: Any, output: Tensor | None) -> Tensor | None:
    if not layer.left_autocast:
        return None
    torch.set_autocast_enabled("cpu", True)
    return None if output is None else output.to(torch.get_autocast_dtype("cpu"))
