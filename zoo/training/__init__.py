"""LightningModules, the DataModule and what they need."""
