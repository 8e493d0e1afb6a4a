import json

import numpy as np
import pytest

import lookonce as lo
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.results import MOUSE_SKELETON, make_random_result

VERSION_1_SAMPLE = TEST_DATA_DIRECTORY / "results-v1.jsonl"


@pytest.mark.parametrize("seed", range(20))
def test_round_trip_preserves_frame_and_result(seed, tmp_path):
    path = tmp_path / "r.jsonl"
    result = make_random_result(seed, seed % 5)
    lo.save([(lo.Frame("a/b.mp4", 12, 0.48, path="x/a/b.mp4", dropped=2, gap=1.5), result)], path)
    ((frame, restored),) = lo.read(path)
    assert restored == result
    assert (frame.source, frame.index, frame.time, frame.path) == ("a/b.mp4", 12, 0.48, "x/a/b.mp4")
    assert (frame.dropped, frame.gap) == (2, 1.5)
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)  # NaN is not valid JSON


def test_version_1_sample_opens():
    results = [result for _, result in lo.read(VERSION_1_SAMPLE)]
    assert [result.counts() for result in results] == [{"person": 1}, {"face": 1}, {"person": 1}, {}, {"mouse": 1}]
    face, body, mouse = (results[index][0] for index in (1, 2, 4))
    assert face.point("nose_tip") == pytest.approx((224, 131), abs=2)
    assert face["blendshapes"]["mouthSmileLeft"] > 0.5
    assert face["matrix"].shape == (4, 4)
    assert body.mask.area > 100_000
    assert np.isnan(body.point("left_ankle")).all()
    assert results[3].points.shape == (0, 21, 2)
    assert (mouse.id, mouse.skeleton, mouse.point("left_ear").tolist()) == (3, MOUSE_SKELETON, [3, 4])


@pytest.mark.parametrize(
    "reformat",
    [
        pytest.param(lambda text: "\ufeff" + text, id="bom"),
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="crlf"),
        pytest.param(lambda text: "\n" + text.replace("\n", "\n  \n"), id="blank-lines"),
        pytest.param(str.rstrip, id="no-final-newline"),
    ],
)
def test_read_accepts_editor_variants(reformat, tmp_path):
    path = tmp_path / "r.jsonl"
    path.write_bytes(reformat(VERSION_1_SAMPLE.read_text("utf-8")).encode())
    assert [result for _, result in lo.read(path)] == [result for _, result in lo.read(VERSION_1_SAMPLE)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"source": "a", "wid', "not a complete JSON object"),
        ("[]", "not a JSON object"),
        ('{"source": "a", "width": 1, "height": 1}', "no 'found'"),
        ('{"source": "a", "width": 1, "height": 1, "found": [{"name": "x", "box": [1]}]}', "shape"),
        ('{"version": 2}', "needs a newer lookonce"),
    ],
)
def test_malformed_line_is_reported_with_number_and_cause(line, cause, tmp_path):
    path = tmp_path / "r.jsonl"
    path.write_text('{"source": "a", "width": 1, "height": 1, "found": []}\n' + line)
    with pytest.raises(lo.SourceError, match=f"r.jsonl, line 2: .*{cause}"):
        list(lo.read(path))
