"""Single-stage object and face detectors."""
