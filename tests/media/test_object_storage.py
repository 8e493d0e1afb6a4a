import pytest

import lookonce as lo
from lookonce.media.object_storage import redact_storage_url
from lookonce.media.sources import list_sources
from tests.support.object_storage import PREFIX_URL, serve_s3_bucket


@pytest.fixture(scope="module")
def bucket_directory(tmp_path_factory):
    with serve_s3_bucket(tmp_path_factory.mktemp("bucket")) as directory:
        yield directory


@pytest.mark.parametrize("suffix", ["", "/", "/2.jpg", "/*.png", "/**/*.jpg", "/day*", "/day2/a b.jpg"])
def test_objects_prefixes_and_patterns_are_listed_like_files(bucket_directory, suffix):
    file_sources = list_sources(f"{bucket_directory}{suffix}")
    expected = [
        (source.source_type, f"{PREFIX_URL}/{source.path.relative_to(bucket_directory)}") for source in file_sources
    ]
    assert [(source.source_type, source.name) for source in list_sources(PREFIX_URL + suffix)] == expected


@pytest.mark.parametrize(
    ("url", "pattern"),
    [
        ("s3://bucket/trip/3.jpg", r"s3://bucket/trip/3\.jpg: .*no such object or prefix"),
        ("s3://other/", "s3://other/: .*no such object or prefix"),
        ("s3://bucket/*.avi", "no images or videos"),
        ("s3://key:hun/ter2@bucket/trip", "s3://bucket/trip: .*credentials from the environment"),
        ("s3://bucket/trip/2.jpg?token=hunter2", r"s3://bucket/trip/2\.jpg: "),
    ],
)
def test_error_names_url_without_secrets(bucket_directory, load_model, url, pattern):
    with pytest.raises(lo.SourceError, match=pattern) as error_info:
        list(lo.watch(url, load_model("yunet")))
    assert "ter2" not in str(error_info.value)


def test_redaction_removes_only_credentials():
    assert redact_storage_url("sftp://me:p%40ss@host:22/a@b.jpg") == "sftp://host:22/a@b.jpg"
