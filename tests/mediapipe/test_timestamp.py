"""`mp.Timestamp`."""

import lookonce.mediapipe as mp
from tests.support.mediapipe_tasks import create_task, make_image

UNIX_TIME = 1.7e9


def test_timestamp_converts_between_seconds_and_microseconds():
    first = mp.Timestamp.from_seconds(UNIX_TIME)
    second = mp.Timestamp.from_seconds(UNIX_TIME + 0.25)
    assert first < second
    assert second.value - first.microseconds() == 250_000
    assert first.seconds() == UNIX_TIME


def test_task_accepts_unix_time_in_microseconds():
    with create_task("FaceLandmarker", running_mode=mp.tasks.vision.RunningMode.VIDEO) as task:
        for seconds in (UNIX_TIME, UNIX_TIME + 0.25):
            assert task.detect_for_video(make_image(), mp.Timestamp.from_seconds(seconds).value).face_landmarks
