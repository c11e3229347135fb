"""Metrics, intervals and statistical tests, from the prediction table alone."""
