"""Inference on streams of frames over a WebSocket: the server side of the Live page."""
