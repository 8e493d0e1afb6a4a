import lookonce as lo
from lookonce.analytics.blur.interpolation import interpolate_detections


def iterate_moving_box(frame_count, detected_indices, width=400, height=100):
    """Yield 25 fps results for a 20x20 box that moves 5 pixels per frame, and is detected only in some frames."""
    for index in range(frame_count):
        box = (5.0 * index, 10, 5 * index + 20, 30)
        result = lo.Found(width=width, height=height, names=["face"], scores=[0.9], boxes=[box], ids=[1])
        yield lo.Frame("", index, index / 25), result if index in detected_indices else result[:0]


def test_gaps_are_filled_and_both_ends_are_extrapolated():
    results = list(interpolate_detections(iterate_moving_box(75, {*range(15, 20), *range(40, 45)})))

    assert [frame.index for frame, _ in results] == list(range(75))
    for frame, result in results:
        is_covered = ((result.boxes[:, 0] <= 5 * frame.index) & (result.boxes[:, 2] >= 5 * frame.index + 20)).any()
        assert is_covered == (3 <= frame.index <= 56), frame.index


def test_look_ahead_is_limited_for_large_frames():
    results = iterate_moving_box(1000, range(1000), width=8000, height=5000)

    next(interpolate_detections(results))

    first_unread_frame, _ = next(results)
    assert first_unread_frame.index <= 6
