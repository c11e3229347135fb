extends: resnet18
description: Normal against atypical mitoses in breast cancer, from a crop centred on one mitosis, by EfficientNet-B0.
licence: mit
credit: >-
  AMi-Br: Bertram et al., BVM 2025; labels by the majority of three experts, MIT licence. Images from MIDOG, listed as
  CC0 in MIDOG++ and as CC BY-NC-ND in the 2021 release.
module: EfficientNetClassifier
model: {backbone: efficientnet_b0.ra_in1k, freeze: false, dropout: 0.2, lr: 1e-3}
tasks:
  label: {classes: [normal, atypical], level: tile}
tile: {size_px: 128, input_px: 128}
split: {folds: 4, validation: 0}
final: refit
storage: float16
trainer: {max_epochs: 8}
