"""Segment Anything and the selfie segmenters."""
