"""`CudaSession`. Everything except the CUDA provider itself runs here, on the CPU provider."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import lookonce as lo
from lookonce.backends import onnx_cuda
from lookonce.backends.onnx_runtime import OnnxSession, onnxruntime
from tests.support.command import run_command
from tests.support.gpu import simulate_gpu

MISSING_DEVICE = "cuda:99"
BATCH_NORM_INPUTS = ("scale", "bias", "running_mean", "running_variance")


@pytest.fixture
def batch_sizes(monkeypatch):
    return simulate_gpu(monkeypatch)


def create_session(*nodes, **constants):
    graph_input = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "height", 5])
    graph_output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    initializers = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "graph", [graph_input], [graph_output], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return OnnxSession(model.SerializeToString())


def create_flatten_session():
    return create_session(helper.make_node("Reshape", ["x", "row"], ["y"]), row=[1, -1])


def make_samples(heights):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(1, 3, height, 5)).astype(np.float32),) for height in heights]


def assert_gpu_batch_matches_cpu(session, samples):
    for inputs, (output,) in zip(samples, session.to_device("cuda:0").run_batch(samples), strict=True):
        assert output == pytest.approx(session(*inputs)[0], abs=1e-6)


def test_missing_gpu_is_usage_error(load_model):
    load_model("yolox-nano")
    with pytest.raises(lo.UsageError, match=MISSING_DEVICE):
        lo.load("yolox-nano", device=MISSING_DEVICE)


def test_missing_gpu_is_usage_error_for_batch():
    with pytest.raises(lo.UsageError, match=MISSING_DEVICE):
        create_flatten_session().to_device(MISSING_DEVICE).run_batch(make_samples([4] * 8))


def test_command_with_missing_gpu_writes_nothing(load_model, tmp_path):
    load_model("yolox-nano")
    process = run_command("find", "yolox-nano", "--sample", "--device", MISSING_DEVICE, "-o", tmp_path / "a.jsonl")
    assert process.returncode == 2
    assert MISSING_DEVICE in process.stderr
    assert not list(tmp_path.iterdir())


def test_convolution_assigned_to_cpu_is_rejected(monkeypatch):
    class IdleGpuSession(onnxruntime.InferenceSession):
        """Reports a CUDA provider to which no node is assigned."""

        def __init__(self, model, options, providers, **keywords):
            super().__init__(model, options, ["CPUExecutionProvider"], **keywords)

        def get_providers(self):
            return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    monkeypatch.setattr(onnxruntime, "InferenceSession", IdleGpuSession)
    monkeypatch.setattr(onnx_cuda, "_load_cuda_libraries", lambda device: None)
    create_session(helper.make_node("Flatten", ["x"], ["y"])).to_device("cuda:0").prepare(1, 1)
    convolution = create_session(helper.make_node("Conv", ["x", "w"], ["y"]), w=np.ones((2, 3, 1, 1), np.float32))
    with pytest.raises(lo.UsageError, match="assign its Conv operators to the CPU"):
        convolution.to_device("cuda:0").prepare(1, 1)


def test_antialiased_resize_is_rejected():
    def create_resize_session(antialias):
        node = helper.make_node("Resize", ["x", "", "", "size"], ["y"], mode="linear", antialias=antialias)
        return create_session(node, size=[1, 3, 2, 2])

    assert create_resize_session(0).to_device("cuda:0").device == "cuda:0"
    with pytest.raises(lo.UsageError, match="wrong results in ONNX Runtime on a GPU"):
        create_resize_session(1).to_device("cuda:0")


def test_samples_are_batched_by_shape_and_returned_in_order(batch_sizes):
    assert_gpu_batch_matches_cpu(create_flatten_session(), make_samples([4, 6, 4] * 5 + [7, 8, 8]))
    assert batch_sizes == [8, 2, 5]  # Heights 7 and 8 are too rare to get a batched session.


def test_number_of_batched_shapes_is_limited(batch_sizes):
    assert_gpu_batch_matches_cpu(create_flatten_session(), make_samples([4, 5, 6, 7, 8, 9] * 4))
    assert batch_sizes == [4] * 4


@pytest.mark.parametrize(
    "nodes",
    [
        [helper.make_node("Softmax", ["x"], ["y"], axis=0)],
        [helper.make_node("ReduceMean", ["x"], ["mean"]), helper.make_node("Sub", ["x", "mean"], ["y"])],
        [helper.make_node("Flatten", ["x"], ["y"], axis=0)],
        [helper.make_node("Squeeze", ["x", "batch_axis"], ["y"])],
        [helper.make_node("CumSum", ["x", "batch_axis"], ["y"])],
        [helper.make_node("BatchNormalization", ["x", *BATCH_NORM_INPUTS], ["y", "mean", "variance"], training_mode=1)],
    ],
)
def test_graph_that_mixes_samples_runs_them_singly(nodes, batch_sizes):
    constants = {name: np.full(3, index + 1, np.float32) for index, name in enumerate(BATCH_NORM_INPUTS)}
    session = create_session(*nodes, batch_axis=[0], **constants)
    assert_gpu_batch_matches_cpu(session, make_samples([4] * 20))
    assert not batch_sizes


def test_concurrent_batches_do_not_mix(batch_sizes):
    session = create_flatten_session()
    samples = make_samples([4] * 64)
    with ThreadPoolExecutor(4) as executor:
        batches = [samples[start : start + 8] for start in range(0, 64, 8)]
        list(executor.map(lambda batch: assert_gpu_batch_matches_cpu(session, batch), batches))
    assert batch_sizes == [8] * 8


def test_runtime_failure_is_model_error(batch_sizes):
    with pytest.raises(lo.ModelError, match="failed on cuda:0"):
        create_flatten_session().to_device("cuda:0")(np.zeros((1, 3, 4, 5), np.uint8))
