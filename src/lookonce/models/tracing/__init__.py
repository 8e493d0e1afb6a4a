"""Tracing of a detector's preprocessing and decoding into an ONNX graph, for `Predictor.trace_decoder`."""
