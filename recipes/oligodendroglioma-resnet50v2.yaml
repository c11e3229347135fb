description: Oligodendroglioma against other diffuse gliomas, by a frozen ResNet50V2 on random crops and a majority vote.
module: ResNet50V2Transfer
model: {patience: null}
tasks:
  oligodendroglioma:
    derive: who2021
    classes: [other, oligodendroglioma]
    values: {astrocytoma: other, glioblastoma: other}
    level: patient
tile: {size_px: 1024, mpp: 0.25, input_px: 224, crops: 8, max_white: 0.5}
data:
  batch_size: 256 # 2,048 crops.
  sampling: balanced
  augment:
    - HorizontalFlip: {p: 0.5}
    - VerticalFlip: {p: 0.5}
    - RandomResizedCrop: {scale: [0.8, 1], p: 0.3}
    - Affine: {scale: [0.8, 1.2], translate_percent: [-0.1, 0.1], rotate: [-45, 45], shear: [-8, 8], fill: 255, p: 0.3}
    - GaussianBlur: {sigma_limit: [0.5, 1.5], p: 0.3}
    - RandomBrightnessContrast: {brightness_limit: 0, contrast_limit: 0.2, p: 0.3}
    - GaussNoise: {std_range: [0.01, 0.05], p: 0.3}
    - RandomBrightnessContrast: {brightness_limit: 0.2, contrast_limit: 0, p: 0.3}
    - ElasticTransform: {alpha: 40, sigma: 6, fill: 255, p: 0.3}
split: {ratios: [0.7, 0.1, 0.2], balance: tiles}
pooling: vote
trainer: {max_epochs: 19}
