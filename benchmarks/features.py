"""The rows of product.py: the input of each feature, and the calls that run it in lookonce and in its peer."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import dropin
import inputs
from peer import PeerProcess

import lookonce as lo
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.split import split_dataset
from lookonce.datasets.validation import validate_dataset
from lookonce.registry.pretrained import MODEL_SPECS

COUNTING_LINE = (960, 0, 960, 1080)
TILE_SIZE = 640
TRAINING_IMAGE_SIZE = 256
DIFFUSION_MODEL = "google/ddpm-cifar10-32"
DIFFUSION_STEPS = 4
DROPIN_MAX_FRAMES = 130
HEIGHT_4K = 2160


@dataclass(frozen=True)
class InputSpec:
    #: The small and the large size, as shown in the table.
    title: str
    #: Takes an empty directory and a scale of 1 or 10, and returns the source that the jobs receive.
    create: Callable[[Path, int], Any]


@dataclass(frozen=True)
class PeerJob:
    """The call `function(source, output_directory, *arguments)` in a peer's environment."""

    label: str
    environment: str
    module_name: str
    function_name: str
    arguments: tuple


@dataclass(frozen=True)
class Feature:
    name: str
    input_spec: InputSpec
    #: Takes the loaded model, the source and an empty output directory.
    run_python: Callable[[Any, Any, Path], object] | None = None
    #: Takes the source and the output directory, and returns the arguments of the `lookonce` command.
    make_arguments: Callable[[Any, Path], list] | None = None
    peer_job: PeerJob | None = None
    model: str | Path | None = None
    #: Whether the source is a directory of images that can also be sent to `POST /find`.
    supports_http: bool = False
    #: The number of runs on the small input. The first is a warm-up, and is seldom the fastest.
    run_count: int = 3
    #: Untimed setup, such as a download.
    prepare: Callable[[], object] | None = None

    @property
    def plain_name(self):
        return self.name.replace("`", "")


def make_mediapipe_job(function_name, *arguments):
    return PeerJob("MediaPipe", "mediapipe", "peers.mediapipe_jobs", function_name, arguments)


def make_ultralytics_job(function_name, *arguments):
    return PeerJob("Ultralytics", "ultralytics", "peers.ultralytics_jobs", function_name, arguments)


def make_supervision_job(label, function_name, *arguments):
    return PeerJob(label, "trackers", "peers.supervision_jobs", function_name, arguments)


def make_reference_job(label, function_name, *arguments):
    return PeerJob(label, "reference", "peers.reference_jobs", function_name, arguments)


def get_hub_checkpoint(model_name):
    """Return the Hugging Face repository and revision of a pretrained model."""
    weights = MODEL_SPECS[model_name].weights["network"]
    return weights.repository, weights.revision


def consume_iterator(iterator):
    deque(iterator, maxlen=0)


def join_numbers(numbers):
    return ",".join(map(str, numbers))


class FeatureCatalog:
    def __init__(self, data_directory, input_directory, ultralytics_python):
        self._data_directory = data_directory
        self._input_directory = input_directory
        self._ultralytics_python = ultralytics_python
        self._coco_paths = sorted(data_directory.glob("coco-val2017/val2017/*.jpg"))
        self._people_paths = sorted(data_directory.glob("stills/*/*.jpg"))[::2]

    def list_features(self):
        return [
            *self._iterate_image_features(),
            *self._iterate_video_features(),
            *self._iterate_high_resolution_features(),
            *self._iterate_tracking_features(),
            *self._iterate_output_features(),
            *self._iterate_editing_features(),
            *self._iterate_dataset_features(),
            *self._iterate_torch_features(),
        ]

    def _iterate_image_features(self):
        coco_images = make_images_spec(self._coco_paths, 8)
        people_images = make_images_spec(self._people_paths, 6)
        classifier = next(name for name in MODEL_SPECS if "mobilenetv3" in name)
        make_feature = partial(make_inference_feature, supports_http=True)
        yield make_feature("`yolox-nano`, photos", coco_images, "yolox-nano", OPENCV_DETECTION_JOB)
        yield make_feature("`yunet`, photos", coco_images, "yunet", make_supervision_job("OpenCV", "detect_faces"))
        for model in ("efficientdet-lite0", "hands", "pose", "face-mesh", "people"):
            yield make_feature(f"`{model}`, photos", people_images, model, make_mediapipe_job("process_images", model))
        yield make_feature("`selfie`, photos", people_images, "selfie", make_mediapipe_job("segment_selfies"))
        timm_job = make_reference_job("timm", "classify_images", get_hub_checkpoint(classifier))
        yield make_feature("`classify`, photos", coco_images, classifier, timm_job)

        def make_sam_arguments(scene, _):
            return ["find", "sam-vit-b", scene["image_path"], *(f"--box={join_numbers(box)}" for box in scene["boxes"])]

        yield Feature(
            "`sam-vit-b`",
            self._make_scene_spec("10, 100 boxes on a photo", lambda scale: (10 * scale, 0.3)),
            lambda model, scene, _: model.encode(scene["image_path"]).outline(box=scene["boxes"]),
            make_sam_arguments,
            make_reference_job("transformers", "segment_boxes", get_hub_checkpoint("sam-vit-b")),
            model="sam-vit-b",
            run_count=1,
        )

    def _iterate_video_features(self):
        video = self._make_video_spec(13, 720)
        yield make_inference_feature("`yolox-nano`, video", video, "yolox-nano", OPENCV_DETECTION_JOB)
        for model in ("hands", "pose", "face-mesh", "people"):
            yield make_inference_feature(f"`{model}`, video", video, model, make_mediapipe_job("process_video", model))
        if self._ultralytics_python:
            model_path = self._input_directory / "yolo26n.onnx"
            peer_job = make_ultralytics_job("predict_source", "yolo26n.pt")
            feature = make_inference_feature(
                "YOLO26n export, video", self._make_video_spec(5, 720), model_path, peer_job
            )
            yield replace(feature, prepare=partial(self._export_yolo, model_path))
        for task_name in ("HandLandmarker", "ImageSegmenter"):
            yield make_dropin_feature(task_name, video)

    def _iterate_high_resolution_features(self):
        video = self._make_video_spec(6, HEIGHT_4K)
        yield make_inference_feature("`yolox-nano`, 4K", video, "yolox-nano", OPENCV_DETECTION_JOB)
        for model in ("hands", "pose"):
            yield make_inference_feature(f"`{model}`, 4K", video, model, make_mediapipe_job("process_video", model))
        images = make_large_images_spec("6 photos of 1.2, 12 MP", self._people_paths, 6)
        for model, peer_job in (
            ("yolox-nano", OPENCV_DETECTION_JOB),
            ("hands", make_mediapipe_job("process_images", "hands")),
        ):
            yield make_inference_feature(f"`{model}`, large photos", images, model, peer_job, supports_http=True)
        yield make_inference_feature(
            f"`--tile {TILE_SIZE}`",
            make_large_images_spec("a photo of 1.2, 12 MP", self._coco_paths, 1),
            "yolox-nano",
            make_supervision_job("supervision", "detect_in_tiles", TILE_SIZE),
            tile=TILE_SIZE,
        )

    def _iterate_tracking_features(self):
        long_sequence = make_mot_spec("20 people, 100, 1,000 frames", lambda scale: (20, 100 * scale))
        dense_sequence = make_mot_spec("20, 200 people, 100 frames", lambda scale: (20 * scale, 100))
        yield make_tracking_feature("`track`", long_sequence, offline=False)
        yield make_tracking_feature("`track`, a crowd", dense_sequence, offline=False)
        yield make_tracking_feature("`track --offline`", long_sequence, offline=True)
        yield Feature(
            "`count`",
            make_mot_spec("20 tracks, 100, 1,000 frames", lambda scale: (20, 100 * scale), include_ids=True),
            lambda _, path, __: lo.count(path, line=COUNTING_LINE, fps=30),
            lambda path, _: ["count", path, "--fps=30", f"--line={join_numbers(COUNTING_LINE)}"],
            make_supervision_job("supervision", "count_crossings", COUNTING_LINE),
        )

        def write_evaluation_files(directory, scale):
            frames = inputs.simulate_tracks(20, 100 * scale)
            ground_truth_path = inputs.write_mot_file(directory / "gt.txt", frames, is_ground_truth=True)
            return ground_truth_path, inputs.write_mot_file(directory / "tracks.txt", frames)

        yield make_evaluation_feature(
            "`eval`, tracks",
            InputSpec("20 true tracks, 100, 1,000 frames", write_evaluation_files),
            make_supervision_job("trackers", "evaluate_tracks"),
        )

    def _iterate_output_features(self):
        boxes = self._make_scene_spec("10, 100 boxes on 2 MP", lambda scale: (10 * scale, 2))
        large_image = self._make_scene_spec("10 boxes on 1.2, 12 MP", lambda scale: (10, 1.2 * scale))
        masks = self._make_scene_spec("10, 100 masks on 8 MP", lambda scale: (10 * scale, 8), with_masks=True)
        yield make_drawing_feature("`draw`, boxes", boxes, ".jpg", "annotate_image")
        yield make_drawing_feature("`draw`, a large photo", large_image, ".jpg", "annotate_image")
        yield make_drawing_feature("`draw`, masks", masks, ".jpg", "annotate_image")
        for resolution, frame_count, height in (("1080p", 10, 1080), ("4K", 6, HEIGHT_4K)):
            tracked_video = make_tracked_video_spec(self._make_video_spec(frame_count, height))
            yield make_drawing_feature(f"`draw`, writing {resolution}", tracked_video, ".mp4", "annotate_video")
        yield Feature("Saving masks", masks, save_masks, peer_job=make_reference_job("pycocotools", "save_masks"))
        yield Feature(
            "Reading masks",
            masks,
            lambda _, scene, __: consume_iterator(lo.read(scene["results_path"])),
            peer_job=make_reference_job("pycocotools", "read_masks"),
        )

    def _iterate_editing_features(self):
        images = make_images_spec(self._people_paths[:2], 2)
        yield make_blur_feature("`blur`, photos", images, "blurred/")
        yield make_blur_feature("`blur`, video", self._make_video_spec(4, 720), "blurred.mp4")
        yield Feature(
            "`cutout` with `selfie`, in memory",
            images,
            lambda model, directory, _: consume_iterator(lo.cutout(path, model) for path in directory.iterdir()),
            peer_job=make_mediapipe_job("segment_selfies", "cutout"),
            model="selfie",
        )
        yield Feature(
            "`cutout` with `selfie`, to files",
            images,
            make_arguments=lambda source, output: ["cutout", source, "--model=selfie", f"-o{output}/"],
            peer_job=make_mediapipe_job("segment_selfies", "cutout", "save"),
        )

    def _iterate_dataset_features(self):
        detections = InputSpec(
            "2,000, 20,000 detections",
            lambda directory, scale: inputs.write_coco_evaluation_files(directory, 20 * scale),
        )
        yield make_evaluation_feature("`eval`, boxes", detections, make_reference_job("pycocotools", "evaluate_boxes"))
        for format_name in ("YOLO", "COCO"):
            yield Feature(
                f"Reading {format_name}",
                make_dataset_spec(format_name, 10_000),
                lambda _, root, __: load_dataset(root),
                peer_job=make_supervision_job("supervision", "read_dataset"),
            )
        yield Feature(
            "`data convert`",
            make_dataset_spec("YOLO", 2_000),
            lambda _, root, output: convert_dataset(load_dataset(root), "coco", output / "labels.json"),
            lambda root, output: ["data", "convert", root, "--to=coco", f"-o{output}/labels.json"],
            make_supervision_job("supervision", "convert_dataset"),
        )
        bccd = self._make_bccd_spec(20)
        yield Feature(
            "`data check`",
            bccd,
            lambda _, root, __: validate_dataset(load_dataset(root)),
            lambda root, _: ["data", "check", root],
        )
        yield Feature(
            "`data split`",
            bccd,
            write_split_dataset,
            lambda root, output: ["data", "split", root, "--val=0.2", f"-o{output}/split"],
        )

    def _iterate_torch_features(self):
        yield Feature(
            "`train`, one epoch",
            self._make_bccd_spec(8),
            lambda _, root, output: lo.train(root, output / "model", epochs=1, size=TRAINING_IMAGE_SIZE),
            lambda root, output: ["train", root, f"-o{output}/model", "--epochs=1", f"--size={TRAINING_IMAGE_SIZE}"],
            make_ultralytics_job("train_one_epoch", TRAINING_IMAGE_SIZE),
            run_count=2,
        )
        options = {"steps": DIFFUSION_STEPS, "scheduler": "ddim"}
        flags = [f"--{name}={value}" for name, value in options.items()]
        yield Feature(
            f"`generate`, {DIFFUSION_STEPS} DDIM steps",
            InputSpec("2, 20 images of 32x32", lambda _, scale: 2 * scale),
            lambda _, count, output: lo.generate(DIFFUSION_MODEL, output, count=count, **options),
            lambda count, output: ["generate", DIFFUSION_MODEL, f"-o{output}", f"--count={count}", *flags],
            make_reference_job("diffusers", "generate_images", DIFFUSION_MODEL, DIFFUSION_STEPS),
            run_count=2,
            prepare=lambda: lo.generate(DIFFUSION_MODEL, steps=1),
        )

    def _make_video_spec(self, frame_count, height):
        def create(directory, scale):
            source_path = self._data_directory / "videos/intel/yes.mkv"
            return inputs.write_looped_video(source_path, directory / "clip.mp4", frame_count * scale, height)

        resolution = "4K" if height == HEIGHT_4K else f"{height}p"
        return InputSpec(f"{frame_count}, {10 * frame_count} frames of {resolution}", create)

    def _make_scene_spec(self, title, get_size, *, with_masks=False):
        """`get_size` maps the scale to the number of boxes and the image's megapixels."""

        def create(directory, scale):
            box_count, megapixels = get_size(scale)
            return inputs.write_scene(directory, self._coco_paths[0], box_count, megapixels, with_masks=with_masks)

        return InputSpec(title, create)

    def _make_bccd_spec(self, image_count):
        def create(directory, scale):
            dataset = load_dataset(self._data_directory / "bccd")
            samples = tuple(
                replace(sample, split="train" if index % 4 else "val")
                for index, sample in enumerate(dataset.samples[: image_count * scale])
            )
            convert_dataset(replace(dataset, samples=samples), "yolo", directory / "bccd")
            return directory / "bccd"

        return InputSpec(f"{image_count}, {10 * image_count} labelled photos", create)

    def _export_yolo(self, model_path):
        if not model_path.exists():
            calibration_paths = [str(path) for path in self._coco_paths[:6]]
            with PeerProcess(self._ultralytics_python, "peers.ultralytics_jobs", self._input_directory) as peer:
                peer.call("export_model", model_path.stem, {}, model_path.name, calibration_paths)


OPENCV_DETECTION_JOB = make_supervision_job("OpenCV", "detect_objects")


def make_images_spec(paths, count):
    title = f"{count}, {10 * count} photos"
    return InputSpec(title, lambda directory, scale: inputs.copy_images(directory, paths, count * scale))


def make_large_images_spec(title, paths, count):
    return InputSpec(title, lambda directory, scale: inputs.copy_images(directory, paths, count, 1.2 * scale))


def make_tracked_video_spec(video_spec):
    def create(directory, scale):
        return inputs.write_video_tracks(directory, video_spec.create(directory, scale))

    return InputSpec(f"{video_spec.title}, 10 tracks", create)


def make_mot_spec(title, get_size, *, include_ids=False):
    """`get_size` maps the scale to the numbers of tracks and frames."""

    def create(directory, scale):
        frames = inputs.simulate_tracks(*get_size(scale))
        return inputs.write_mot_file(directory / "rows.txt", frames, include_ids=include_ids)

    return InputSpec(title, create)


def make_dataset_spec(format_name, box_count):
    def create(directory, scale):
        return inputs.write_dataset(directory, format_name.lower(), box_count // inputs.BOXES_PER_IMAGE * scale)

    return InputSpec(f"{box_count:,}, {10 * box_count:,} {format_name} boxes", create)


def make_inference_feature(name, input_spec, model_name, peer_job, *, supports_http=False, **options):
    flags = [f"--{option}={value}" for option, value in options.items()]
    return Feature(
        name,
        input_spec,
        lambda model, source, _: consume_iterator(lo.watch(source, model, **options)),
        lambda source, _: ["find", model_name, source, *flags],
        peer_job,
        model=model_name,
        supports_http=supports_http,
    )


def make_dropin_feature(task_name, input_spec):
    def run_python(_, video_path, output_directory):
        return dropin.time_video(
            video_path, output_directory, task_name, "lookonce.mediapipe", DROPIN_MAX_FRAMES, False
        )

    peer_arguments = (task_name, "mediapipe", DROPIN_MAX_FRAMES, False)
    peer_job = PeerJob("MediaPipe", "mediapipe", "dropin", "time_video", peer_arguments)
    return Feature(f"Drop-in `{task_name}`", input_spec, run_python, peer_job=peer_job)


def make_tracking_feature(name, input_spec, *, offline):
    flags = ["--offline"] if offline else []
    return Feature(
        name,
        input_spec,
        lambda _, path, output: lo.save(lo.track(path, fps=30, offline=offline), output / "tracks.txt"),
        lambda path, output: ["track", path, "--fps=30", f"-o{output}/tracks.txt", *flags],
        None if offline else make_supervision_job("trackers", "track_mot_file"),
    )


def make_evaluation_feature(name, input_spec, peer_job):
    return Feature(
        name, input_spec, lambda _, paths, __: lo.evaluate(*paths), lambda paths, _: ["eval", *paths], peer_job
    )


def make_drawing_feature(name, input_spec, suffix, peer_function_name):
    return Feature(
        name,
        input_spec,
        lambda _, scene, output: lo.save(lo.read(scene["results_path"]), output / f"annotated{suffix}"),
        lambda scene, output: ["draw", scene["results_path"], f"-o{output}/annotated{suffix}"],
        make_supervision_job("supervision", peer_function_name),
    )


def make_blur_feature(name, input_spec, output_name):
    return Feature(
        name,
        input_spec,
        lambda _, source, output: lo.blur(source, f"{output}/{output_name}"),
        lambda source, output: ["blur", source, f"-o{output}/{output_name}"],
        make_supervision_job("OpenCV, supervision", "blur_faces"),
    )


def save_masks(_, scene, output_directory):
    """Save the results of `scene` again. Reading them is not timed."""
    results = list(lo.read(scene["results_path"]))
    start_time = time.perf_counter()
    lo.save(results, output_directory / "masks.jsonl")
    return {"seconds": time.perf_counter() - start_time}


def write_split_dataset(_, root, output_directory):
    dataset = split_dataset(load_dataset(root), {"train": 0.8, "val": 0.2})
    convert_dataset(dataset, "yolo", output_directory / "split")
