import pytest

import lookonce as lo
from lookonce.io.packed import pack_result, unpack_results


def get_attribute_dtypes(result):
    return [(name, column.dtype) for name, column in result.readings.items()]


@pytest.mark.parametrize(("name", "options"), [("face-mesh-v2", {}), ("pose-full", {"masks": True})])
def test_round_trip_keeps_every_column_and_dtype(load_model, name, options):
    result = load_model(name, **options)(lo.SAMPLE)
    assert len(result)
    frame = lo.Frame("a\udcff", 3, 0.1, path="b")
    originals = [result, result[[]]]

    data = b"".join(pack_result(frame, original) for original in originals)

    for original, (unpacked_frame, unpacked) in zip(originals, unpack_results(data), strict=True):
        assert unpacked == original
        assert vars(unpacked_frame) == vars(frame)
        assert get_attribute_dtypes(unpacked) == get_attribute_dtypes(original)
