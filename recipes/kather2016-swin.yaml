extends: kather2016-resnet18
description: Eight colorectal tissue classes, by a linear head on a frozen ImageNet Swin-T.
module: HierarchicalViT
model:
  backbone: swin_tiny_patch4_window7_224.ms_in1k
  freeze: true
  head_norm: true
  dropout: 0.2
  lr: 1e-3
tile: {input_px: 224}
data: {augment: [], batch_size: 64, tiles_per_epoch: null}
trainer: {max_epochs: 10}
