extends: resnet18
description: Every CHARM task from one Swin-B and one pass over a frozen section. Any label may be missing.
module: HierarchicalViT
credit: The tasks of Nasrallah et al., Med 2023.
model: {lr: 1e-4, patience: 3}
tasks:
  malignancy: {classes: [benign, malignant], optional: true}
  grade: {classes: [low, high], values: {2: low, 3: low, 4: high}, optional: true}
  idh: {classes: [wildtype, mutant], level: patient, optional: true}
  who2021: {derive: who2021, level: patient, optional: true}
  idh_mutant_subtype: {derive: idh_mutant_subtype, optional: true}
  atrx: {classes: [wildtype, mutant], level: patient, optional: true}
  tp53: {classes: [wildtype, mutant], level: patient, optional: true}
  cic: {classes: [wildtype, mutant], level: patient, optional: true}
  cdkn2ab: {classes: [intact, deleted], level: patient, optional: true}
  codeletion: {classes: [intact, codeleted], level: patient, optional: true}
  egfr: {classes: [normal, amplified], level: patient, optional: true}
  chr7_10: {classes: [absent, present], level: patient, optional: true}
  tmb_group: {column: tmb, cuts: {low: 0, medium: 1, high: 2}, level: patient, optional: true}
tile: {size_px: 1000, mpp: 0.25, input_px: 224}
data: {batch_size: 64, device_batch: 32}
pooling: median
