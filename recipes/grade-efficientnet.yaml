extends: oligodendroglioma-resnet50v2
description: Glioma grades 2 and 3 against grade 4, by a frozen EfficientNet-B4 on random crops, stopped early.
module: EfficientNetClassifier
model: {patience: 3}
tasks:
  grade: {classes: [low, high], values: {2: low, 3: low, 4: high}}
split: {ratios: [0.64, 0.16, 0.2]}
trainer: {max_epochs: 30}
