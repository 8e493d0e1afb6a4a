"""Batch jobs: one model over many sources, resumable, in one process, on a process pool or on a Ray cluster."""
