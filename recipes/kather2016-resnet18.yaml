extends: resnet18
description: Eight tissue classes of colorectal cancer in H&E, by ResNet-18.
licence: cc-by-4.0
credit: >-
  Kather et al., Sci Rep 6:27988 (2016), who made and labelled the tiles; Zenodo record 53169, CC BY 4.0.
  We used eight of its ten samples, re-saved as JPEG.
tasks:
  label: {classes: [adipose, complex, debris, empty, lympho, mucosa, stroma, tumor]}
tile: {size_px: 150, mpp: 0.495, input_px: 150}
data: {tiles_per_epoch: 2048}
split: {folds: 4, validation: 0}
final: refit
storage: float16
trainer: {max_epochs: 6}
