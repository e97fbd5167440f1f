"""Calibration and scoring under the between-item multidimensional model."""
