"""A stand-in for a GPU: `CudaSession` on ONNX Runtime's CPU provider."""

from lookonce.backends import onnx_cuda
from lookonce.backends.onnx_runtime import onnxruntime


def simulate_gpu(monkeypatch):
    """Run CUDA sessions on the CPU. Return a list that receives the number of images in each batched pass."""
    batch_sizes = []
    run_padded = onnx_cuda.CudaSession._run_padded

    def create_cpu_session(model, options, device):
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def record_batch(self, forward, images):
        batch_sizes.append(len(images))
        return run_padded(self, forward, images)

    monkeypatch.setattr(onnx_cuda, "_create_cuda_runtime_session", create_cpu_session)
    monkeypatch.setattr(onnx_cuda.CudaSession, "_run_padded", record_batch)
    return batch_sizes
