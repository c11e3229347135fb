extends: brats-path-2024
description: Our entry for BraTS-Path 2026. Ten glioblastoma tissue classes, from a five-fold ResNet-18 ensemble.
edition: 2026
licence: cc-by-nc-4.0
tasks:
  label: {classes: [CT, DM, IC, LI, MP, NC, PL, PN, WM, NOTA]}
data: {sampling: balanced} # The edition's recall and F1 count every class alike.
