extends: brats-path-2024
description: Our entry for BraTS-Path 2025. Nine glioblastoma tissue classes, from a five-fold ResNet-18 ensemble.
edition: 2025
tasks:
  label: {classes: [CT, PN, MP, NC, IC, WM, LI, DM, PL]}
