"""The cohort table, the tile store and splits."""
