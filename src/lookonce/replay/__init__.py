"""Saved results in any format, including MOT text, as the input of commands that need no model."""
