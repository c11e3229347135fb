command: ihc
description: Positive regions on CD10, BCL6 and MUM1 slides of diffuse large B-cell lymphoma, for the Hans rule.
regions: {size_um: 60, positive_share: 0.3}
regions_per_slide: 300
autoencoder: {steps: 300, batch_size: 64, learning_rate: 0.005}
split: {folds: 4, validation: 0}
