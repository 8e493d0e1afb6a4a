"""People with their faces and hands in video."""

import numpy as np
import pytest

import lookonce as lo


@pytest.fixture(scope="module", params=["people-movenet", "people-yolox", "people-blaze"])
def frame_results(request, load_model, shared_data):
    return list(lo.watch(shared_data / "videos/intel/thanks.mkv", load_model(request.param)))


def test_body_and_parts_share_one_id(frame_results):
    for _, result in frame_results:
        assert result.ids.tolist() == [1] * len(result)


def test_face_and_hands_are_tracked(frame_results):
    for _, result in frame_results:
        assert result.names[:2].tolist() == ["person", "face"]
    has_both_hands = [sorted(result["side"][2:]) == ["left", "right"] for _, result in frame_results]
    assert np.mean(has_both_hands) > 0.75


def test_results_round_trip_through_jsonl(frame_results, tmp_path):
    path = tmp_path / "results.jsonl"
    lo.save(frame_results, path)
    assert [result for _, result in lo.read(path)] == [result for _, result in frame_results]
