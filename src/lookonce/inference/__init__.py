"""Inference on images, videos and live sources. All state that spans the frames of a video is in this package."""
