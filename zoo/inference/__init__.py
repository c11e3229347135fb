"""From a bundle to predictions. Imports no Lightning, W&B or albumentations."""
