description: Transcriptional subtype and death within a year in glioblastoma, by two heads on a frozen ImageNet Swin-T.
licence: gpl-3.0
credit: >-
  Roetzer-Pejrimovsky et al., GigaScience 13, giae057 (2024): the sample of tiles and labels in tovaroe/GBMatch_CNN,
  GPL-3.0. Weights trained on it carry the same terms.
module: HierarchicalViT
model:
  backbone: swin_tiny_patch4_window7_224.ms_in1k
  freeze: true
  head_norm: true
  dropout: 0.5
  loss: weighted
  optimiser: adamw
  lr: 3e-4
  weight_decay: 0.05
  schedule: cosine
  patience: null
tasks:
  subtype: {classes: [Classical, Mesenchymal, Proneural]}
  died_within_year: {classes: [no, yes]}
second_stage:
  task: died_given_age
  label: {column: died_within_year, classes: [no, yes]}
  covariates: [age]
tile: {size_px: 512, mpp: 1.824, input_px: 224}
tta: true
split: {folds: 5, validation: 0}
final: refit
trainer: {max_epochs: 20}
