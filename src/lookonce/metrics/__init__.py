"""Evaluation metrics as functions over arrays and results. Nothing here reads files or runs models."""
