import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

import lookonce as lo
from lookonce.io.jsonl import decode_result_line
from lookonce.server.state import ServerState
from lookonce.server.streaming.frame_sources import ClientFrameSource
from lookonce.server.streaming.session import StreamSession
from tests.support.media import load_photo
from tests.support.server_inputs import SAMPLE_JPEG, encode_image, make_face_strip

FACE_ON_LEFT = encode_image(np.pad(make_face_strip(1), ((0, 0), (0, 256), (0, 0))))
FACE_ON_RIGHT = encode_image(np.pad(make_face_strip(1), ((0, 0), (256, 0), (0, 0))))


def predict_track_ids(stream, time, image_file, **options):
    result = stream.exchange_messages({"time": time, **options}, image_file)
    return [row["id"] for row in result["found"]]


@pytest.fixture
def stream_with_second_track(server):
    """A stream whose five frames, up to 100.1 s, have given `FACE_ON_RIGHT` the track id 2."""
    with server.open_stream("yunet") as stream:
        assert predict_track_ids(stream, 0, FACE_ON_LEFT) == [1]
        for index in range(4):
            track_ids = predict_track_ids(stream, 100 + index / 30, FACE_ON_RIGHT)
        assert track_ids == [2]
        yield stream


def test_results_equal_python_stream(server, load_model):
    reference_stream = lo.Stream(load_model("yunet"))
    with server.open_stream("yunet") as stream:
        for index in range(4):
            image = np.roll(make_face_strip(2), index, axis=1)
            time = index / 10
            reply = stream.exchange_messages({"time": time}, encode_image(image))
            frame, result = decode_result_line(json.dumps(reply))
            assert frame.index == index
            assert frame.time == time
            assert result == reference_stream(image, time, color="rgb")


def test_stale_frames_are_dropped_and_counted(server):
    frame_count = 40
    with server.open_stream("yolox-nano") as stream:
        results = [stream.exchange_messages(*[SAMPLE_JPEG] * frame_count)]
        while results[-1]["frame"] < frame_count - 1:
            results.append(stream.exchange_messages())
    assert len(results) < frame_count
    assert len(results) + sum(result.get("dropped", 0) for result in results) == frame_count


def test_option_applies_to_next_frame_and_keeps_track_ids(stream_with_second_track):
    assert predict_track_ids(stream_with_second_track, 100.2, FACE_ON_RIGHT, threshold=1) == []
    assert predict_track_ids(stream_with_second_track, 100.25, FACE_ON_RIGHT, threshold=None, size=320) == [2]


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        ({"threshold": 7}, "between 0 and 1"),
        ([], "JSON object"),
        ({"time": 1e300}, "seconds"),
        ({"stages": "false"}, "true or false"),
        ({"size": None, "box": [1, 2, 30, 40], "click": [[5, 7], [8, 9]]}, "no box or click"),
        ({"save": "/../x.csv"}, "save must be"),
    ],
    ids=str,
)
def test_invalid_message_is_reported_and_keeps_track_ids(stream_with_second_track, message, expected_error):
    assert expected_error in stream_with_second_track.exchange_messages(message)["error"]
    assert predict_track_ids(stream_with_second_track, 100.3, FACE_ON_RIGHT) == [2]


def test_invalid_frame_is_reported_with_its_index(stream_with_second_track):
    reply = stream_with_second_track.exchange_messages(b"not an image")
    assert reply["error"]
    assert reply["frame"] == 5
    assert predict_track_ids(stream_with_second_track, 100.3, FACE_ON_RIGHT) == [2]


def test_each_connection_has_its_own_track_ids(server, stream_with_second_track):
    with server.open_stream("yunet") as other_stream:
        assert predict_track_ids(other_stream, 0, FACE_ON_RIGHT) == [1]


@pytest.mark.parametrize(("name", "keeps_track_ids"), [("yunet", True), ("people-blaze", False)])
def test_set_model_does_not_mutate_previous_model(load_model, name, keeps_track_ids):
    model = load_model(name)
    original_options = model.options
    image = load_photo(width=256)
    stream = lo.Stream(model)
    assert len(stream(image, 0, color="rgb"))
    assert stream.set_model(model.using(threshold=1)) == keeps_track_ids
    assert not len(stream(image, 0.1, color="rgb"))
    assert model.options == original_options


def test_concurrent_clients_receive_their_own_results(server):
    def run_client(client_index):
        face_count = client_index % 3 + 1
        # The padding gives each client a different width.
        image_file = encode_image(np.pad(make_face_strip(face_count), ((0, 0), (0, client_index), (0, 0))))
        with server.open_stream("yunet") as stream:
            results = [
                stream.exchange_messages(image_file),
                server.send_request("POST", "/find/yunet", image_file).json,
                stream.exchange_messages(image_file),
            ]
        assert {result["width"] for result in results} == {128 * face_count + client_index}
        assert sorted(row["id"] for row in results[-1]["found"]) == list(range(1, face_count + 1))

    with ThreadPoolExecutor(32) as executor:
        list(executor.map(run_client, range(32)))


def test_messages_are_received_while_model_loads(load_model):
    incoming_messages = [{"type": "websocket.receive", "bytes": SAMPLE_JPEG}]
    results = []
    receive_called = asyncio.Event()
    result_sent = asyncio.Event()

    async def receive():
        receive_called.set()
        if incoming_messages:
            return incoming_messages.pop()
        await result_sent.wait()
        return {"type": "websocket.disconnect"}

    async def send_text(text):
        results.append(json.loads(text))
        result_sent.set()

    async def load_model_after_receive(name):
        await asyncio.wait_for(receive_called.wait(), 10)
        return load_model(name)

    state = ServerState()
    state.models.load_model = load_model_after_receive
    websocket = SimpleNamespace(receive=receive, send_text=send_text)
    session = StreamSession(websocket, state, ClientFrameSource("camera", record=False), asyncio.Lock())
    asyncio.run(session.run("yunet", {}))
    assert [len(result["found"]) for result in results] == [1]


@pytest.mark.parametrize("model_and_query", ["nothing", "yunet?size=1", "yunet?upload=gone"])
def test_failed_start_sends_error_then_closes(server, model_and_query):
    with server.open_stream(model_and_query) as stream:
        assert stream.exchange_messages()["error"]
        with pytest.raises(ConnectionClosed, match="1008"):
            stream.websocket.recv(10)
