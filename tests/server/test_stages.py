from tests.support.media import load_photo
from tests.support.server_inputs import SAMPLE_JPEG


def test_stages_count_candidates_and_contain_result(server, load_model):
    with server.open_stream("yolox-nano?threshold=0.5") as stream:
        result = stream.exchange_messages({"stages": True}, SAMPLE_JPEG)
    stages = result["stages"]
    detector = load_model("yolox-nano", threshold=0.01)
    candidate_scores = detector.predictor.predict_candidates(load_photo(), detector.options).scores
    assert stages["candidates"] == (candidate_scores >= 0.01).sum()
    assert stages["passed"] == (candidate_scores >= 0.5).sum()
    assert stages["candidates"] > stages["passed"] > len(result["found"]) > 0
    passed_boxes = [candidate["box"] for candidate in stages["best"][: stages["passed"]]]
    assert all(row["box"] in passed_boxes for row in result["found"])


def test_landmark_model_has_no_stages(server):
    with server.open_stream("hands-full") as stream:
        assert "no stages" in stream.exchange_messages({"stages": True})["error"]
