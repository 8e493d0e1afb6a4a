"""Check that a change leaves results identical, through the command and the public API only.

    git worktree add ../baseline main
    PYTHONPATH=../baseline/src python tools/golden.py record ../golden
    python tools/golden.py check ../golden [CASE...]

Each case runs in an empty directory, and every file that it writes is compared byte for byte. Networks round
differently on different CPUs, so record and check on the same machine. The inputs come from ../shared.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
SHARED_DIRECTORY = (REPOSITORY_ROOT.parent / "shared").resolve()
#: Symbolic links in each case's directory, so that results hold the same relative paths wherever they are made.
LINKS = {"data": SHARED_DIRECTORY / "data", "models": SHARED_DIRECTORY / "models", "v1": REPOSITORY_ROOT / "tests/data"}

PEOPLE_IMAGES = "data/stills/bodies data/dlib-faces-68"
ONE_IMAGE = "data/dlib-faces-68/2008_002079.jpg"
STREET_VIDEO = "data/mot15/train/TUD-Campus/*.mp4"
FACE_VIDEO = "data/videos/grid/bbaf2n.mpg"
IMAGE_MODELS = (
    "yolox-nano efficientdet-lite0 yunet blazeface-full blazeface-short face-mesh-v2 face-mesh-v1 pose-full "
    "people-movenet people-blaze selfie-checked mobilenetv3-large"
)
API_SCRIPT = """
import numpy as np, lookonce as lo
from PIL import Image
array = np.asarray(Image.open(lo.SAMPLE))
model = lo.load("people-movenet")
result = model(array[..., ::-1], color="bgr", mirrored=True)
print(model.name, model.classes, result.counts(), [dict(row).keys() for row in result], result[0].angle("left_elbow"))
lo.draw(lo.SAMPLE, result).save("draw.png")
stream = lo.Stream("face-mesh-v2")
results = [stream(np.roll(array, 4 * index, 1), index / 30, color="rgb") for index in range(8)]
lo.save([(lo.Frame("stream", index), result) for index, result in enumerate(results)], "stream.jsonl")
lo.to_pandas(lo.read("stream.jsonl")).to_csv("table.csv")
"""

#: The steps of each case: the arguments of `lookonce`, or of Python after "python".
CASES = {
    **{name: [f"find {name} {PEOPLE_IMAGES} -o r.jsonl -o r.csv -o r.json"] for name in IMAGE_MODELS.split()},
    "hands-full": ["find hands-full data/stills/hands -o r.jsonl -o r.parquet -o annotated/"],
    "detr-r50": [f"find detr-r50 {ONE_IMAGE} -o r.jsonl"],
    "masks-vit-b": [f"find masks-vit-b {ONE_IMAGE} -o r.jsonl"],
    "options": [f"find yolox-nano {PEOPLE_IMAGES} --mirrored --only person --size 320 --iou 0.4 -o r.jsonl"],
    "tiles": [f"find yolox-nano {PEOPLE_IMAGES} --tile 256 -o r.jsonl"],
    "two-stage": [f"find yolox-nano {PEOPLE_IMAGES} --only person --then pose-full -o r.jsonl"],
    "awkward-media": ["find yunet data/awkward-media --every 20 -o r.jsonl"],
    "video-detection": [
        f"find yolox-nano {STREET_VIDEO} -o r.jsonl -o r.txt",
        "count r.jsonl --line 0.5,0,0.5,1 --zone 0,0,0.5,1 --json -o events.csv",
        "track r.jsonl --offline -o offline.jsonl",
        "draw r.jsonl -o annotated.mp4",
    ],
    "video-hands": ["find hands-full data/videos/tfjs/asl_hand.25fps.mp4 -o r.jsonl"],
    "video-pose": [f"find pose-full {STREET_VIDEO} --masks -o r.jsonl"],
    "video-face-mesh": [f"find face-mesh-v2 {FACE_VIDEO} -o r.jsonl"],
    "video-people": [f"find people-movenet {STREET_VIDEO} -o r.jsonl"],
    "process-pool": [f"find yunet {PEOPLE_IMAGES} {FACE_VIDEO} --cluster local -o r.jsonl"],
    "tracking": [
        "track data/mot15/train/PETS09-S2L1/det/det.txt --fps 7 -o tracks.txt",
        "eval data/mot15/train/PETS09-S2L1 tracks.txt --json",
    ],
    "blur": [f"blur {ONE_IMAGE} --model yunet -o r.png", f"blur {FACE_VIDEO} --model yunet -o r.mp4"],
    "cutout": ["cutout data/stills/bodies --model selfie-general -o cutouts/"],
    "evaluation": ["eval data/coco-val2017 yolox-nano --json"],
    "datasets": [
        *(f"data check data/{name} --json" for name in ("bccd", "camvid-small", "dota8", "mouse-openfield")),
        "data convert data/bccd --to yolo -o yolo",
        "data convert data/dota8 --to coco -o coco.json",
    ],
    "export": ["export yolox-nano -o model.onnx", f"find model.onnx {PEOPLE_IMAGES} -o r.jsonl"],
    "trained-models": [
        f"find v1/model-v1 {ONE_IMAGE} --threshold 0.01 -o model.jsonl",
        f"find v1/autoencoder-v1 {ONE_IMAGE} -o autoencoder.jsonl",
        f"find v1/export-v1/model.onnx {ONE_IMAGE} --threshold 0.01 -o export.jsonl",
        "decode v1/autoencoder-v1 v1/left-v1.code -o decoded/",
    ],
    "generation": [f"generate v1/{name}-v1 -o {name}/ --count 2 --seed 1" for name in ("gan", "diffusion")],
    "api": [f"python -c {shlex.quote(API_SCRIPT)}"],
}


def run_case(steps: list[str], directory: Path) -> None:
    """Run `steps` in the new `directory`, and store their exit statuses and machine-readable output there."""
    directory.mkdir(parents=True)
    for name, target in LINKS.items():
        (directory / name).symlink_to(target.resolve())
    environment = os.environ | {"LOOKONCE_MODELS": str(LINKS["models"])}
    if "PYTHONPATH" in environment:
        environment["PYTHONPATH"] = str(Path(environment["PYTHONPATH"]).resolve())
    log = []
    for step in steps:
        arguments = shlex.split(step)
        is_script = arguments[0] == "python"
        command = [sys.executable, *arguments[1:]] if is_script else [sys.executable, "-m", "lookonce", *arguments]
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        if process.returncode:
            print(f"  {step[:80]}: exit status {process.returncode}\n{process.stderr[-500:]}")
        log.append(f"exit status {process.returncode}")
        if is_script or "--json" in arguments:
            log.append(process.stdout)
    (directory / "output.log").write_text("\n".join(log))
    for name in LINKS:
        (directory / name).unlink()


def read_files(directory: Path) -> dict[str, bytes]:
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def find_differences(expected_directory: Path, actual_directory: Path) -> list[str]:
    """Return the relative paths of the files that differ, or exist in only one directory."""
    expected = read_files(expected_directory)
    actual = read_files(actual_directory)
    return sorted(name for name in expected.keys() | actual.keys() if expected.get(name) != actual.get(name))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("record", "check"))
    parser.add_argument("directory", type=Path, help="where the golden outputs are stored")
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help="the cases to run (default: all)")
    arguments = parser.parse_args()

    failure_count = 0
    for name in arguments.cases or CASES:
        golden_directory = arguments.directory / name
        if arguments.mode == "record":
            print(name, flush=True)
            run_case(CASES[name], golden_directory)
            continue
        actual_directory = Path(tempfile.mkdtemp()) / name
        run_case(CASES[name], actual_directory)
        if differences := find_differences(golden_directory, actual_directory):
            failure_count += 1
            print(f"{name}: differs in {', '.join(differences[:5])}; see {actual_directory}", flush=True)
        else:
            print(f"{name}: identical", flush=True)
            shutil.rmtree(actual_directory.parent)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
