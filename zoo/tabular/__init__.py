"""Models of a feature table: fitted by scikit-learn, kept as plain arrays, and scored on held-out cases."""
