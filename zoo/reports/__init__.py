"""Figures, HTML pages and model cards."""
