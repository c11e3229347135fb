extends: resnet18
description: Our entry for BraTS-Path 2024. Six glioblastoma tissue classes, from a five-fold ResNet-18 ensemble.
edition: 2024
tasks:
  label: {classes: [CT, PN, MP, NC, IC, WM], level: tile}
tile: {size_px: 512, input_px: 256}
data: {sampling: natural} # The edition's scores count every patch alike.
split: {by: inferred, folds: 5, balance: tiles}
tta: true
