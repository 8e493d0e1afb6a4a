"""Export of a model as one ONNX file, or as a static web page that runs it in a browser."""
