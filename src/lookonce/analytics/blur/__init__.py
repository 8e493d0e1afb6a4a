"""Irreversible redaction of faces, or of any other class."""
