import shutil

import pytest

import lookonce as lo
from tests.support.batch import read_outputs


@pytest.fixture
def count_predictions(model, predicted_names):
    def run_job(**options):
        predicted_names.clear()
        lo.find(["in/1.jpg", "in/2.jpg"], model, "out/r.csv", "out/drawn/", **options)
        return len(predicted_names)

    return run_job


def test_resume_skips_completed_job(count_predictions):
    assert [count_predictions(resume=resume) for resume in (True, True, False, True)] == [2, 0, 2, 0]
    assert set(read_outputs()) == {"r.csv", "drawn/1.jpg", "drawn/2.jpg"}


@pytest.mark.parametrize("path", ["out/r.csv", "out/drawn/2.jpg", "in/1.jpg"])
def test_resume_repeats_completed_job_after_file_changes(count_predictions, path):
    count_predictions()
    shutil.copy("in/0.jpg", path)
    assert count_predictions(resume=True) == 2


def test_resume_repeats_completed_job_after_option_changes(count_predictions):
    count_predictions()
    assert count_predictions(resume=True, threshold=0.5) == 2
