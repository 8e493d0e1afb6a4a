"""Applications of detections and tracks: counting, blurring and cutouts."""
