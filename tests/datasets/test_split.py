from collections import Counter

import numpy as np
import pytest

from lookonce.datasets.loader import load_dataset
from lookonce.datasets.split import split_dataset
from tests.support.command import run_command
from tests.support.dataset_files import YOLO_BOX_ROW, create_dataset, make_smooth_image

FRAMES_PER_CLIP = 20
TRAIN_VAL_FRACTIONS = {"train": 0.8, "val": 0.2}


def create_clip_dataset(root, clip_count, stem_template):
    """Create a YOLO dataset in which every clip consists of noisy copies of one image."""
    rng = np.random.default_rng(0)
    files = {}
    for index in range(clip_count * FRAMES_PER_CLIP):
        clip_index, frame_index = divmod(index, FRAMES_PER_CLIP)
        stem = stem_template.format(index=index, clip=clip_index, frame=frame_index)
        image = make_smooth_image(clip_index) + rng.normal(0, 3, (72, 96, 3))
        files[f"{stem}.jpg"] = image.clip(0, 255).astype(np.uint8)
        files[f"{stem}.txt"] = YOLO_BOX_ROW
    return create_dataset(root, files)


def count_classes(dataset):
    return Counter(name for sample in dataset.samples for name in sample.annotations.names)


@pytest.fixture(scope="module")
def val_names_by_run(shared_data, tmp_path_factory):
    """The validation images of `data split` with the seeds 1, 1 and 2."""
    val_names = []
    for seed in (1, 1, 2):
        output_directory = tmp_path_factory.mktemp("split")
        process = run_command("data", "split", shared_data / "sign-digits", "--seed", seed, "-o", output_directory)
        assert process.returncode == 0
        val_names.append(sorted(sample.name for sample in load_dataset(output_directory).select_split("val").samples))
    return val_names


@pytest.mark.parametrize("stem_template", ["clip{clip}_{frame:03d}", "{index:04d}"])
@pytest.mark.parametrize("seed", range(3))
def test_frames_of_clip_get_same_split(seed, stem_template, tmp_path):
    dataset = split_dataset(create_clip_dataset(tmp_path, 3, stem_template), TRAIN_VAL_FRACTIONS, seed)
    splits = [sample.split for sample in dataset.samples]
    splits_by_clip = [tuple(set(splits[start : start + FRAMES_PER_CLIP])) for start in (0, 20, 40)]
    assert sorted(splits_by_clip) == [("train",), ("train",), ("val",)]


def test_single_clip_is_cut_into_contiguous_blocks(tmp_path):
    dataset = split_dataset(create_clip_dataset(tmp_path, 1, "{index}"), {"train": 0.7, "val": 0.2, "test": 0.1})
    assert [sample.split for sample in dataset.samples] == ["train"] * 14 + ["val"] * 4 + ["test"] * 2


def test_dissimilar_frames_are_grouped_by_name(shared_data):
    samples = split_dataset(load_dataset(shared_data / "camvid-small"), TRAIN_VAL_FRACTIONS).samples
    clip_splits = {(sample.path.name[:6], sample.split) for sample in samples}
    assert len(clip_splits) == 3
    assert {split for _, split in clip_splits} == {"train", "val"}


def test_seed_determines_split(val_names_by_run):
    first_run, same_seed_run, other_seed_run = val_names_by_run
    assert first_run == same_seed_run
    assert first_run != other_seed_run


def test_split_is_stratified_by_image_class(val_names_by_run):
    image_counts = Counter(name.split("/")[1] for name in val_names_by_run[0])
    assert all(5 <= count <= 7 for count in image_counts.values())


def test_split_is_stratified_by_object_class(shared_data):
    dataset = split_dataset(load_dataset(shared_data / "bccd"), TRAIN_VAL_FRACTIONS)
    total_counts = count_classes(dataset)
    val_counts = count_classes(dataset.select_split("val"))
    assert all(0.18 < val_counts[name] / total_counts[name] < 0.22 for name in total_counts)
