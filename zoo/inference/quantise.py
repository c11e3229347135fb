"""Give an OpenVINO encoder 8-bit weights and activations. `conversion` runs this as a program.

The activations' ranges come from drawn tissue and not from the user's tiles. On real tiles that agrees with fp32 as
often, a tile's answer then depends on no other tile, and the cache holds nothing of any patient.
"""

import os
import sys

import nncf
import numpy as np
import openvino
from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, OverflowFix

from zoo.orphans import stop_after
from zoo.synthetic.tiles import LOOKS
from zoo.synthetic.tissue import draw_tissue, stain_of

BATCHES, BATCH_TILES = 8, 8


def quantise(source: str, target: str, full_range: bool) -> None:
    network, rng = openvino.Core().read_model(source), np.random.default_rng(0)
    side = network.input().partial_shape[1].get_length()
    tiles = [
        draw_tissue(side, side, LOOKS[n % len(LOOKS)], stain_of(n, rng), rng) for n in range(BATCHES * BATCH_TILES)
    ]
    attends = any(step.get_type_name() in ("Softmax", "ScaledDotProductAttention") for step in network.get_ops())
    quantised = nncf.quantize(
        network,
        nncf.Dataset(np.split(np.stack(tiles), BATCHES)),
        subset_size=BATCHES,
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
        advanced_parameters=AdvancedQuantizationParameters(
            overflow_fix=OverflowFix.DISABLE if full_range else OverflowFix.FIRST_LAYER
        ),
    )
    openvino.save_model(quantised, target, compress_to_fp16=False)


if __name__ == "__main__":
    stop_after(lambda: os.read(0, 1))
    quantise(sys.argv[1], sys.argv[2], sys.argv[3] == "1")
