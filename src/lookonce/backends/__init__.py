"""Inference backends: ONNX Runtime for `.onnx` networks, LiteRT for `.tflite` networks, and PyTorch helpers."""
