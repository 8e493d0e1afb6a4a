"""Inference for the models that `lookonce train` produces. None of it needs torch."""
