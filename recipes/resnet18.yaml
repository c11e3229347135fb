description: ResNet-18 for any class folders, with the settings that held up best on unseen samples.
module: ResNet18PatchClassifier
model:
  optimiser: adamw
  lr: 2e-3
  weight_decay: 0.05
  schedule: cosine
  loss: cross_entropy
  label_smoothing: 0.1
  patience: null
data:
  batch_size: 32
  sampling: balanced
  augment: [D4, StainJitter: {strength: 0.3}]
trainer: {max_epochs: 10}
