"""A model in the forms that other programs run. Each is checked against the fp32 path before it is kept."""
