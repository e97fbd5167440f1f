"""Numerical tools that know no psychometric model."""
