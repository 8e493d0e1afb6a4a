"""Extraction of segmented objects as images with a transparent background."""
