"""Importers for model files: MediaPipe's `.task` and `.tflite`, Ultralytics' ONNX exports, and lookonce's exports."""
