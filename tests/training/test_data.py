import shutil

import numpy as np
from PIL import Image

from lookonce.training.data import prepare_training_data
from tests.support.shape_datasets import write_noise_yolo_dataset


def test_unreadable_image_is_logged_and_excluded(tiny_dataset, caplog):
    (tiny_dataset / "bar/3.png").write_text("<html>")
    data = prepare_training_data(tiny_dataset)
    assert len(data.train_samples) + len(data.validation_samples) == 23
    assert "3.png" in caplog.text


def test_split_keeps_clips_together(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    for clip in "abc":
        background = np.asarray(Image.fromarray(rng.integers(0, 250, (6, 8, 3), np.uint8)).resize((128, 96)))
        for frame_index in range(20):
            frame = background + rng.integers(0, 3, background.shape, np.uint8)
            Image.fromarray(frame).save(tmp_path / f"images/{clip}_{frame_index}.png")
            (tmp_path / f"labels/{clip}_{frame_index}.txt").write_text("0 0.5 0.5 0.2 0.2")
    data = prepare_training_data(tmp_path)
    train_clips = {sample.path.name[0] for sample in data.train_samples}
    validation_clips = {sample.path.name[0] for sample in data.validation_samples}
    assert (len(train_clips), len(validation_clips)) == (2, 1)
    assert train_clips.isdisjoint(validation_clips)


def test_few_labeled_images_among_empty_ones_reach_both_sets(tmp_path):
    data = prepare_training_data(write_noise_yolo_dataset(tmp_path, ["0 .5 .5 .2 .2"] * 3 + [""] * 7))
    assert any(len(sample.annotations) for sample in data.train_samples)
    assert any(len(sample.annotations) for sample in data.validation_samples)


def test_copy_of_validation_image_is_excluded_from_training(tiny_dataset, tmp_path):
    shutil.copytree(tiny_dataset, tmp_path / "split/train")
    for name in ("bar", "disc"):
        (tmp_path / "split/val" / name).mkdir(parents=True)
        shutil.copy(tiny_dataset / name / "0.png", tmp_path / "split/val" / name)
    data = prepare_training_data(tmp_path / "split")
    assert (len(data.train_samples), len(data.validation_samples)) == (22, 2)


def test_validation_split_without_training_classes_gains_a_training_image(shared_data, caplog):
    training_data = prepare_training_data(shared_data / "dota8")
    assert (len(training_data.train_samples), len(training_data.validation_samples)) == (3, 5)
    assert "is moved to the validation set" in caplog.text
