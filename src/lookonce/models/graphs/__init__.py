"""Graph construction from published weights: ONNX graphs that need no torch, and TFLite metadata and optimization."""
