import pytest

import lookonce as lo
from lookonce.datasets.edit_store import begin_read_transaction
from tests.support.annotation import CAT_LABEL, save_rows, write_images


@pytest.mark.parametrize(
    "fields",
    [
        *({"box": box} for box in ([1, 2, 3], [1, 2, 3, None], "1234", [1, 2, 3, "4"])),
        *({"name": name} for name in ("", "a\nb", 3, [], "x" * 300)),
        *({"polygons": polygons} for polygons in ([[1, 2, 3]], [[[1, None]]], 3, [], [[]])),
        {"corners": [[1, 2]] * 3},
        {"points": [[1, 2]], "point_scores": [1]},
        {"point_scores": [1]},
        {"mask": {"size": [10**6, 10**6], "counts": [0, 10**12]}},
        {"crowd": "yes"},
        {"score": 0.5},
        {"proposed": False},
        {"proposed_by": 3},
        {"id": 1e30},
        {"other": 1},
    ],
    ids=str,
)
def test_invalid_row_is_not_saved(tmp_path, fields):
    with pytest.raises(lo.UsageError):
        save_rows(write_images(tmp_path, 1), "0.jpg", [CAT_LABEL | fields])
    with begin_read_transaction(tmp_path) as store:
        assert not store.revision
