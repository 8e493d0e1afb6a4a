"""Evaluation of saved predictions or a model against a dataset, and the HTML report."""
