"""The prediction table, pooling and calibration."""
