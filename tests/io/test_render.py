import numpy as np
import pytest

import lookonce as lo
from tests.support.results import make_box_result, make_random_result


@pytest.mark.parametrize(("width", "height"), [(1, 1), (40, 30), (640, 480), (4000, 3000)])
def test_draw_handles_any_size_without_modifying_input(width, height):
    image = np.full((height, width), 90, np.uint8)
    result = make_random_result(2, 6)
    if (width, height) != (result.width, result.height):
        result = result.replace(width=width, height=height, masks=None)
    annotated = lo.draw(image, result.replace(boxes=result.boxes * width / 20))
    assert annotated.size == (width, height)
    assert (np.asarray(annotated) != 90).any()
    assert (image == 90).all()
    assert (np.asarray(lo.draw(image, result[[]])) == 90).all()


def test_draw_rejects_image_of_other_size():
    with pytest.raises(lo.UsageError, match=r"40x30, .*512x512"):
        lo.draw(lo.SAMPLE, make_box_result())
