import pytest

from tests.support.dataset_files import create_dataset

CVAT_XML = """<annotations>
  <image name="a.jpg" width="20" height="10">
    <box label="a" xtl="2" ytl="4" xbr="10" ybr="6" rotation="90"/>
    <mask label="b" rle="1, 2, 1" left="3" top="4" width="2" height="2"/>
  </image>
  <track id="7" label="c"><box frame="2" outside="0" xtl="1" ytl="1" xbr="2" ybr="2"/></track>
</annotations>"""


@pytest.fixture
def samples(tmp_path):
    return create_dataset(tmp_path, {"annotations.xml": CVAT_XML}).require_valid_labels().samples


def test_read_rotated_box(samples):
    assert samples[0].annotations[0].box == pytest.approx([5, 1, 7, 9])


def test_read_run_length_mask(samples):
    assert samples[0].annotations[1].mask.crop.tolist() == [[0, 1], [1, 0]]


def test_read_track(samples):
    _, frame_sample = samples
    assert frame_sample.frame == 2
    assert frame_sample.annotations[0].id == 7
