"""Cognitive diagnosis models and tests of attribute hierarchies."""
