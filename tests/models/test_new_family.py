"""A family that the package knows nothing about gets every feature from its capabilities."""

import asyncio
import io
import pickle

import httpx2
import pytest
from PIL import Image

import lookonce as lo
from lookonce.backends.devices import GPU_BATCH_SIZE
from lookonce.server.app import create_app
from lookonce.server.state import ServerState
from tests.support.gpu import simulate_gpu
from tests.support.media import write_video
from tests.support.toy_family import draw_white_boxes

BOXES = [[32, 64, 64, 96], [192, 128, 224, 160]]


def test_call_detects_objects(toy_model):
    result = toy_model(draw_white_boxes(BOXES), color="rgb")
    assert result.boxes.tolist() == BOXES
    assert result.model == "toy-cells"


def test_mirrored_option_keeps_positions(toy_model):
    result = toy_model(draw_white_boxes(BOXES), color="rgb", mirrored=True)
    assert sorted(result.boxes.tolist()) == BOXES


def test_undeclared_option_is_rejected(toy_model):
    with pytest.raises(lo.UsageError, match="gives no masks"):
        toy_model.using(masks=True)


def test_tiling_finds_small_objects(toy_model):
    image = draw_white_boxes([(640, 832, 672, 864)], size=1024)
    assert not toy_model(image, color="rgb")
    assert toy_model(image, color="rgb", tile=256).boxes.tolist() == [[640, 832, 672, 864]]


def test_runs_as_second_stage(toy_model):
    model = toy_model.using(then="toy-cells")
    result = model(draw_white_boxes(BOXES), color="rgb")
    assert result.model == "toy-cells+toy-cells"
    assert result.names.tolist() == ["cell", "cell"]
    assert result.owners.tolist() == [-1, -1]


def test_video_rows_have_ids(toy_model, tmp_path):
    video = write_video(tmp_path / "clip.mp4", [draw_white_boxes(BOXES)] * 4)
    assert [sorted(result.ids.tolist()) for _, result in lo.watch(video, "toy-cells")] == [[1, 2]] * 4


def test_gpu_pipeline_forms_batches(toy_model, monkeypatch):
    batch_sizes = simulate_gpu(monkeypatch)
    images = [draw_white_boxes([(32 * (index % 8), 0, 32 * (index % 8) + 32, 32)]) for index in range(11)]
    results = [result for _, result in lo.watch(images, toy_model, color="rgb", device="cuda")]
    assert results == toy_model(images, color="rgb")
    assert GPU_BATCH_SIZE in batch_sizes


def test_export_gives_same_boxes(toy_model, tmp_path):
    exported = lo.load(lo.export("toy-cells", tmp_path / "toy.onnx"))
    assert exported(draw_white_boxes(BOXES), color="rgb").boxes.tolist() == BOXES


def test_pickled_model_gives_same_result(toy_model):
    image = draw_white_boxes(BOXES)
    assert pickle.loads(pickle.dumps(toy_model))(image, color="rgb") == toy_model(image, color="rgb")


def test_http_route_runs_model(toy_model):
    body = io.BytesIO()
    Image.fromarray(draw_white_boxes(BOXES)).save(body, "PNG")

    async def send_requests():
        transport = httpx2.ASGITransport(create_app(ServerState(None)))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await client.post("/find/toy-cells", content=body.getvalue()), await client.get("/models/toy-cells")

    result, description = (response.json() for response in asyncio.run(send_requests()))
    assert [row["box"] for row in result["found"]] == BOXES
    assert description["stages"]
    assert "masks" in description["refused"]
