"""Whole slides: reader, tissue, grid, annotations and stains."""
