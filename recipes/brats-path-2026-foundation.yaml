extends: brats-path-2026
description: BraTS-Path 2026 from five linear heads on a frozen Virchow2, whose weights are gated.
licence: cc-by-nc-nd-4.0
model: {backbone: "hf-hub:paige-ai/Virchow2", freeze: true, head_norm: true, lr: 1e-3, patience: 3}
tile: {input_px: 224}
# One fixed view, so each patch is embedded once for all folds and epochs.
data: {augment: [], batch_size: 256}
tta: false
