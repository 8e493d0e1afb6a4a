"""The examples, links and images of the README and the manual."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import cv2
import pytest

import lookonce as lo
from lookonce.cli.parser import parse_arguments
from lookonce.registry.pretrained import MODEL_ALIASES
from tests.support.app_server import run_server
from tests.support.command import run_command
from tests.support.media import load_photo, write_video
from tests.support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY
from tests.support.sam import cache_embeddings, run_command_in_process
from tests.support.shape_datasets import write_classification_dataset, write_coco_dataset
from tests.support.ultralytics_exports import CAT_AND_DOG_OUTPUT, write_ultralytics_export

README_PATH = REPOSITORY_ROOT / "README.md"
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGE_PATHS = [README_PATH, REPOSITORY_ROOT / "CHANGELOG.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
MAX_IMAGE_BYTES = 100_000
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
#: Commands that are parsed but not run: they need a device, a display or a download, never exit, or take too long.
PARSE_ONLY_PATTERN = re.compile(
    r"--show|--device|--cluster|^serve|^models get|timm/|google/|stable-diffusion|site/|^find (masks|sam)|--each"
)
#: The model that each short name resolves to here, so that no example waits for a download.
PINNED_MODELS = {
    "objects": "yolox-nano",
    "faces": "yunet",
    "face-mesh": "face-mesh-v2",
    "hands": "hands-full",
    "pose": "pose-full",
    "people": "people-movenet",
    "sam": "sam-vit-b",
    "selfie": "selfie-checked",
    "classify": "mobilenetv3-large",
}
#: The optional packages that an example needs, by a substring of its code.
REQUIRED_PACKAGES = {"train": "torch", "pandas": "pandas", "supervision": "supervision", "parquet": "pyarrow"}
#: Only the examples are checked. The package supplies signatures, and other libraries are `Any`.
MYPY_CONFIG = f"""
[mypy]
strict = True
ignore_missing_imports = True
no_site_packages = True
mypy_path = {REPOSITORY_ROOT / "src"}
[mypy-lookonce.*]
ignore_errors = True
"""


class CodeBlock(NamedTuple):
    language: str
    code: str


def read_code_blocks(page_path):
    return [CodeBlock(*match) for match in CODE_BLOCK_PATTERN.findall(page_path.read_text("utf-8"))]


def get_command_lines(block):
    """Return the arguments of each `lookonce` command in a shell block."""
    if block.language != "sh":
        return []
    return re.findall(r"^lookonce (.*?)(?: &| +#.*)?$", block.code, re.MULTILINE)


def is_runnable(block):
    """Return whether `block` is Python or has a command. The language "py" marks Python that is not type-checked."""
    has_runnable_command = any(not PARSE_ONLY_PATTERN.search(line) for line in get_command_lines(block))
    return block.language in ("python", "py") or has_runnable_command


def get_anchors(page_path):
    """Return the anchors of the page's headings, which GitHub and MkDocs derive alike."""
    prose = CODE_BLOCK_PATTERN.sub("", page_path.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_page_id(page_path):
    return page_path.stem


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory):
    """A directory with every input that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    (directory / "photos").mkdir()
    shutil.copy(lo.SAMPLE, directory / "photo.jpg")
    shutil.copy(lo.SAMPLE, directory / "photos" / "photo.jpg")
    write_video(directory / "clip.mp4", [load_photo()] * 4)
    write_coco_dataset(directory / "shapes", count=12)
    write_coco_dataset(directory / "test-shapes", count=4, seed=1)
    write_classification_dataset(directory / "icons")
    write_classification_dataset(directory / "my-dataset")
    write_ultralytics_export(directory / "best.onnx", CAT_AND_DOG_OUTPUT)
    return directory


@pytest.fixture
def workspace(example_inputs, tmp_path, monkeypatch):
    """A copy of the inputs as the working directory, with clip.mp4 as OpenCV's camera and no window."""
    shutil.copytree(example_inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for short_name, versioned_name in PINNED_MODELS.items():
        monkeypatch.setitem(MODEL_ALIASES, short_name, (versioned_name,))
    cache_embeddings(monkeypatch)
    open_capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: open_capture("clip.mp4" if source == 0 else source))
    monkeypatch.setattr(cv2, "imshow", lambda *_: None)
    monkeypatch.setattr(cv2, "waitKey", lambda _: -1)
    return tmp_path


def require_dependencies(code, load_model):
    """Skip the test if a model or an optional package that `code` names is unavailable."""
    words = set(re.findall(r"[\w-]+", code))
    for short_name, versioned_name in PINNED_MODELS.items():
        if words & {short_name, versioned_name}:
            load_model(versioned_name)
    for substring, package in REQUIRED_PACKAGES.items():
        if substring in code:
            pytest.importorskip(package)
    if "blur" in words:
        load_model("yunet")
    if "face_landmarker.task" in code:
        load_model("face-mesh-v2")
        shutil.copy(SHARED_DIRECTORY / "models" / "face_landmarker.task", ".")


def run_python_example(code):
    """Run `code`, with one epoch as its training budget, and with a server if it connects to one."""
    code = code.replace("minutes=5", "epochs=1")
    with ExitStack() as stack:
        if "127.0.0.1:8000" in code:
            server = stack.enter_context(run_server())
            code = code.replace(":8000", f":{server.port}")
        exec(code, {})


def run_command_example(command_line, monkeypatch):
    """Run the command with one epoch as its training budget, and return its exit status."""
    arguments = shlex.split(command_line.replace("--minutes 5", ""))
    if arguments[0] == "train":
        arguments += ["--epochs", "1"]
    return run_command_in_process(monkeypatch, *arguments)


@pytest.mark.parametrize(
    "page_path", [path for path in PAGE_PATHS if any(map(is_runnable, read_code_blocks(path)))], ids=get_page_id
)
def test_examples_run_in_page_order(page_path, workspace, load_model, monkeypatch):
    for block in filter(is_runnable, read_code_blocks(page_path)):
        if block.language != "sh":
            require_dependencies(block.code, load_model)
            run_python_example(block.code)
        for command_line in get_command_lines(block):
            if not PARSE_ONLY_PATTERN.search(command_line):
                require_dependencies(command_line, load_model)
                assert run_command_example(command_line, monkeypatch) == 0, command_line


def test_every_command_example_parses():
    blocks = [block for page_path in PAGE_PATHS for block in read_code_blocks(page_path)]
    command_lines = [line for block in blocks for line in get_command_lines(block)]
    assert command_lines
    for arguments in map(shlex.split, command_lines):
        assert parse_arguments(arguments).command == arguments[0]


def test_first_readme_command_writes_annotated_image(tmp_path, load_model):
    load_model("yolox-nano")
    arguments = re.search(r"uv run lookonce (.*)", README_PATH.read_text("utf-8"))[1].split()
    arguments = [PINNED_MODELS.get(argument, argument) for argument in arguments]
    process = run_command(*arguments, cwd=tmp_path)
    assert process.returncode == 0
    assert "1 person" in process.stderr
    assert (tmp_path / arguments[-1]).stat().st_size > 10_000


def test_python_examples_pass_mypy(tmp_path):
    pytest.importorskip("mypy")
    for page_path in PAGE_PATHS:
        for index, block in enumerate(read_code_blocks(page_path)):
            if block.language == "python":
                (tmp_path / f"{page_path.stem.replace('-', '_')}_{index}.py").write_text(block.code, "utf-8")
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    # The call must be rejected, or `lookonce` was resolved to `Any` and nothing was checked.
    (tmp_path / "control.py").write_text("import lookonce\nlookonce.load(1)  # type: ignore[call-overload]\n")
    argv = [sys.executable, "-m", "mypy", "."]
    process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=get_page_id)
def test_links_resolve(page_path):
    for link in re.findall(r"]\((?!https:)([^)]+)\)", page_path.read_text("utf-8")):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists(), link
        # The headings of commands.md are generated, so `mkdocs build --strict` checks those anchors.
        if anchor and target_path.name != "commands.md":
            assert anchor in get_anchors(target_path), link


def test_readme_links_to_every_page():
    linked_names = re.findall(r"]\(docs/([\w-]+\.md)", README_PATH.read_text("utf-8"))
    assert set(linked_names) == {path.name for path in DOCS_DIRECTORY.glob("*.md")}


def test_every_image_is_used_and_small():
    text = "".join(page_path.read_text("utf-8") for page_path in PAGE_PATHS)
    for image_path in (DOCS_DIRECTORY / "images").iterdir():
        assert f"images/{image_path.name})" in text
        assert image_path.stat().st_size < MAX_IMAGE_BYTES, image_path.name


def test_paths_in_architecture_page_exist():
    text = (DOCS_DIRECTORY / "architecture.md").read_text("utf-8")
    paths = [Path(path) for path in re.findall(r"`([\w/]+(?:/|\.py))`", text)]
    roots = (REPOSITORY_ROOT, REPOSITORY_ROOT / "src" / "lookonce")
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
