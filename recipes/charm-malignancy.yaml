description: CHARM on frozen sections. Glioma against benign tissue.
module: HierarchicalViT
credit: The method of Nasrallah et al., Med 2023.
tasks:
  malignancy: {classes: [benign, malignant]}
tile: {size_px: 1000, mpp: 0.25, overlap: 0.5, input_px: 224}
data:
  batch_size: 64
  device_batch: 32 # Fits 16 GB, also for EfficientNet-B5.
  sampling: balanced
  augment: [RandomResizedCrop: {scale: [0.2, 1]}, HorizontalFlip]
split: {ratios: [0.7, 0.15, 0.15], repeats: 5}
pooling: median
trainer: {max_epochs: 20}
