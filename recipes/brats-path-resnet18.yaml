description: The BraTS-Path 2024 ResNet-18 paper as written, but split by group. Six glioblastoma tissue classes.
module: ResNet18PatchClassifier
edition: 2024
tasks:
  label: {classes: [CT, PN, MP, NC, IC, WM], level: tile}
tile: {size_px: 512, input_px: 512}
normalise: dataset
model: {loss: weighted, optimiser: adam, lr: 1e-4, patience: 10}
data: {batch_size: 64}
split: {by: inferred, folds: 5, balance: tiles}
trainer: {max_epochs: 300}
