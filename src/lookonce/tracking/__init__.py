"""Multi-object tracking and temporal smoothing."""
