description: Malignancy and IDH on synthetic slides, by a tiny network from random weights. It shows only that the path works.
module: ResNet18PatchClassifier
licence: apache-2.0
model:
  backbone: test_resnet
  pretrained: false
  optimiser: adamw
  lr: 2e-3
  loss: weighted
  schedule: cosine
  patience: null
tasks:
  malignancy: {classes: [benign, malignant], level: patient}
  idh: {classes: [wildtype, mutant], level: patient}
tile: {size_px: 64, mpp: 0.5, input_px: 64}
data:
  batch_size: 32
  workers: 0
  augment: [D4, StainJitter: {strength: 0.3}]
split: {ratios: [0.5, 0.2, 0.3]}
trainer: {max_epochs: 6, precision: 32}
