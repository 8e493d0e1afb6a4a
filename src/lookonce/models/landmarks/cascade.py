"""The two-stage cascade: a detector locates instances, and a landmark network runs on an upright crop of each."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Affine, Roi, box_to_roi
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, ImageSource, IntArray
from lookonce.geometry.boxes import make_boxes, points_to_boxes, xyxy_to_cxcywh
from lookonce.geometry.masks import Mask
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.models.base import Predictor
from lookonce.models.box_refinement import (
    MIN_MATCH_SIMILARITY,
    attach_results,
    compute_box_similarity,
    select_valid_boxes,
)
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.blaze import BlazeDetector, RawDetections
from lookonce.models.fixed_point_sampling import FixedPointAffine
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import compute_in_image_scores
from lookonce.models.windows import generate_windows
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found, Row
from lookonce.system.concurrency import map_in_threads

#: The factor by which the detector zooms out for an instance that is too large for it.
ZOOM_OUT_FACTOR = 2.0
#: The approximate size of a ROI relative to the instance in it.
ROI_TO_INSTANCE_RATIO = 1.5

# Two instances are duplicates if this fraction of their points are closer than this fraction of the larger ROI.
_MIN_DUPLICATE_POINT_FRACTION = 0.45
_MAX_DUPLICATE_POINT_DISTANCE = 0.06
#: A detection matches an instance whose anchor is this close to its center, as a fraction of its width and height.
_MAX_ANCHOR_OFFSET = 0.4
#: The width plus the height, in pixels, up to which an instance has collapsed to a point.
_MAX_COLLAPSED_SIZE = 2

# The detector's windows, relative to a first stage's box that is the instance itself or that contains instances.
_INSTANCE_WINDOW_SCALE = 1.5
_PARENT_WINDOW_SCALE = 1.2
_SUB_WINDOW_SCALE = 1.1
_SUB_WINDOW_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class LandmarkInstance:
    """One hand, face or body, as predicted from one crop.

    Attributes:
        score: The presence score, from 0 to 1.
        points: The (K, 3) points: x and y in image pixels, and depth on the same scale.
        roi: The ROI that is derived from the points. In video, the next frame is cropped there.
        world_points: The (K, 3) points in meters.
        visibility: The (K,) probability that each point is visible.
        right_hand_probability: For a hand, the probability that it is a right hand.
        mask: The body's mask.
        crop_angle: The rotation of the crop that the points were predicted from, in radians.
        presence: The (K,) probability that each point is inside the image, whether occluded or not.
        soft_mask: The mask before thresholding: its logits in the crop, and the transform from the crop to the image.
        unsmoothed_indices: The points whose motion is too fast and too small to be smoothed.
        detector_box: The (4,) box from a detector of the entire instance.
    """

    score: float
    points: FloatArray
    roi: Roi
    world_points: FloatArray | None = None
    visibility: FloatArray | None = None
    right_hand_probability: float | None = None
    mask: Mask | None = None
    crop_angle: float = 0.0
    presence: FloatArray | None = None
    soft_mask: tuple[Array, Affine] | None = None
    unsmoothed_indices: IntArray | None = None
    detector_box: FloatArray | None = None

    @property
    def box(self) -> FloatArray:
        """The (4,) detector's box if there is one, and otherwise the bounding box of the points."""
        return points_to_boxes(self.points[:, :2]) if self.detector_box is None else self.detector_box

    def is_distinct_from(self, others: Iterable[LandmarkInstance]) -> bool:
        """Return whether this duplicates none of `others`. Duplicates arise when two crops contain one instance."""
        for other in others:
            offsets = self.points[:, :2] - other.points[:, :2]
            max_distance = _MAX_DUPLICATE_POINT_DISTANCE * max(self.roi.width, other.roi.width)
            is_close = np.hypot(offsets[:, 0], offsets[:, 1]) < max_distance
            if np.count_nonzero(is_close) >= _MIN_DUPLICATE_POINT_FRACTION * len(is_close):
                return False
        return True


@dataclass(frozen=True)
class CascadePolicy:
    """Settings that reproduce MediaPipe's results where lookonce's own behavior differs.

    Attributes:
        is_tasks_api: Whether to reproduce the Tasks API, or else the older solutions.
        detection_threshold: The detector's minimum score. The `threshold` option then applies to landmarks only.
        max_instances: The maximum number of instances in an image.
        max_roi_overlap: Overrides the predictor's `max_roi_overlap`.
    """

    is_tasks_api: bool
    detection_threshold: float
    max_instances: int
    max_roi_overlap: float


class LandmarkPredictor(Predictor):
    """The base class for faces, hands and bodies, which differ in their ROI rule and in how they decode a crop."""

    detector: BlazeDetector
    #: The points whose mean lies inside the detector's box.
    anchor_point_indices: ClassVar[list[int]]
    #: If there is no instance but a large anchor scores above this, detect again with the image zoomed out.
    zoom_out_threshold: ClassVar[float] = 1.0
    #: In video the detector sees few of the frames, so it accepts this fraction of the threshold.
    video_threshold_factor: ClassVar[float] = 0.8
    #: A detection whose ROI overlaps another's by more than this IoU is the same instance.
    max_roi_overlap: ClassVar[float] = 0.85
    #: The speed, in its own diagonals a second, at which an instance may move while it is too blurred to track.
    max_speed: ClassVar[float] = 0.0
    #: Whether the landmark network is tried on a body's estimate of this part when the detector misses it.
    predicts_without_detection: ClassVar[bool] = False
    #: Most images show no instance, so consecutive ones share a read-only result. It is stored with its cache key.
    last_empty_result: tuple[object, Found] | None = None

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            video_pipeline="landmarks",
            max_workers=2,  # A crop depends on the previous frames, and can be extrapolated for one more.
            supports_low_threshold=False,
            accepts_lazy_images=True,
        )

    @abstractmethod
    def compute_roi(self, box: FloatArray, points: FloatArray, policy: CascadePolicy | None) -> Roi:
        """Return the ROI for a detection, given its box and keypoints."""

    @abstractmethod
    def predict_landmarks(self, image: ImageSource, roi: Roi, cascade: Cascade) -> LandmarkInstance | None:
        """Return the instance in `roi`, if `cascade.is_present` accepts it."""

    @abstractmethod
    def build_extra_columns(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], points: FloatArray, options: InferenceOptions
    ) -> dict[str, Any]:
        """Return the columns of `Found` that are specific to the family. `points` is (N, K, 3)."""

    def get_min_presence_score(self, options: InferenceOptions) -> float:
        """Return the score that both networks must give an instance."""
        return options.threshold

    def postprocess_result(self, result: Found, options: InferenceOptions) -> Found:
        """Return a result that has at least one row, after any step that the family adds."""
        return result

    def bind(self, options: InferenceOptions | None = None) -> Cascade:
        """Return the steps of this model with `options`, by default the spec's, for a caller to run separately."""
        return Cascade(self, options or InferenceOptions.from_spec(self.spec))

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        cascade = self.bind(options)
        return [cascade.build_result(image, cascade.predict_instances(image)) for image in images]

    def predict_in_boxes(self, image: ImageArray, detections: Found, options: InferenceOptions) -> Found:
        """Only the detector is limited to each box. Landmarks use the full image, so no crop's edge truncates them."""
        cascade = self.bind(options)

        def predict_in_row(row: Row) -> list[LandmarkInstance]:
            if row.name in self.spec.classes:
                return cascade.predict_box_instance(image, row.box)
            return cascade.predict_instances_in_box(image, row.box)

        instances: list[LandmarkInstance] = []
        for instance in chain.from_iterable(map_in_threads(predict_in_row, list(select_valid_boxes(detections)))):
            if instance.is_distinct_from(instances):
                instances.append(instance)
        return attach_results(detections, cascade.build_result(image, instances))


class Cascade:
    """A `LandmarkPredictor` with options: the separate steps that video pipelines and `lookonce.mediapipe` schedule.

    Attributes:
        options: The options. The owner of a live stream may replace them between frames.
        policy: The settings that reproduce MediaPipe's results, or None for lookonce's own.
    """

    def __init__(
        self, predictor: LandmarkPredictor, options: InferenceOptions, policy: CascadePolicy | None = None
    ) -> None:
        self.predictor = predictor
        self.options = options
        self.policy = policy
        self.classes = predictor.spec.classes
        self._detector = predictor.detector.with_mediapipe_sampling() if policy else predictor.detector

    def with_options(self, **changes: Any) -> Cascade:
        """Return a cascade with other values for some options, which the caller has validated."""
        return Cascade(self.predictor, replace(self.options, **changes), self.policy)

    def with_policy(self, policy: CascadePolicy) -> Cascade:
        """Return a cascade that reproduces MediaPipe's results."""
        return Cascade(self.predictor, self.options, policy)

    def get_sessions(self) -> list[InferenceSession]:
        """Return the detector's session, followed by the others."""
        return [self._detector.session, *self.predictor.get_sessions(self.options)[1:]]

    def has_capacity(self, instances: Collection[LandmarkInstance]) -> bool:
        """Return whether the policy allows another instance in addition to `instances`."""
        return self.policy is None or len(instances) < self.policy.max_instances

    def predict_landmarks(self, image: ImageSource, roi: Roi) -> LandmarkInstance | None:
        """Return the instance in `roi`, if the network is confident that there is one."""
        return self.predictor.predict_landmarks(image, roi, self)

    def predict_instances(self, image: ImageSource) -> list[LandmarkInstance]:
        """Return every instance in a still image, by descending score."""
        detections = self.detect(image)
        instances = self._confirm_detections(image, detections)
        if self.policy:  # MediaPipe detects once, and keeps the detector's order.
            return instances
        if not instances and detections.large_object_score > self.predictor.zoom_out_threshold:
            instances = self._confirm_detections(image, self.detect(image, zoom_out=ZOOM_OUT_FACTOR))
        return sorted(instances, key=lambda instance: -instance.score)

    def predict_box_instance(self, image: ImageSource, box: FloatArray) -> list[LandmarkInstance]:
        """Return the instance that `box` encloses, as a list of at most one."""

        def compute_similarity(instance: LandmarkInstance) -> float:
            return float(compute_box_similarity(box[None], instance.box[None])[0, 0])

        window = box_to_roi(box, 0.0).to_square(_INSTANCE_WINDOW_SCALE)
        instances = [self.predict_landmarks(image, roi) for roi in self.find_rois_in_window(image, window)]
        matches = [
            instance for instance in instances if instance and compute_similarity(instance) > MIN_MATCH_SIMILARITY
        ]
        if matches:
            return [max(matches, key=compute_similarity)]
        # The detector misses instances that face away, but the box itself gives a first ROI.
        coarse_instance = self.predict_landmarks(image, window)
        if coarse_instance is None:
            return []
        instance = self.predict_landmarks(image, coarse_instance.roi)
        return [instance] if instance else []

    def predict_instances_in_box(self, image: ImageSource, box: FloatArray) -> list[LandmarkInstance]:
        """Return the instances inside `box`. Its halves are searched too, as a hand is tiny beside its person."""
        windows = [box_to_roi(box, 0.0).to_square(_PARENT_WINDOW_SCALE)]
        half_size = round(windows[0].width / 2)
        if half_size >= self.predictor.spec.input_size / 2:
            width, height = np.ceil(box[2:] - box[:2]).astype(int).tolist()
            sub_boxes = generate_windows(width, height, [half_size], _SUB_WINDOW_OVERLAP)[1:] + np.tile(box[:2], 2)
            windows += [box_to_roi(sub_box, 0.0).to_square(_SUB_WINDOW_SCALE) for sub_box in sub_boxes]
        rois: list[Roi] = []
        for roi in chain.from_iterable(self.find_rois_in_window(image, window) for window in windows):
            if all(roi.compute_iou(other) <= self.predictor.max_roi_overlap for other in rois):
                rois.append(roi)
        return [instance for roi in rois if (instance := self.predict_landmarks(image, roi))]

    def detect(self, image: ImageSource, *, lenient: bool = False, zoom_out: float = 1.0) -> RawDetections:
        """Run the detector.

        Args:
            image: The full image, or a window of it.
            lenient: Lower the threshold by the predictor's `video_threshold_factor`. A policy ignores this.
            zoom_out: The factor by which the image is shrunk within the detector's input.
        """
        if self.policy:
            threshold = self.policy.detection_threshold
        else:
            threshold = self.predictor.get_min_presence_score(self.options)
            if lenient:
                threshold *= self.predictor.video_threshold_factor
        return self._detector(image, threshold, self.options.iou or 0.0, zoom_out)

    def select_candidate_rois(self, detections: RawDetections, instances: Collection[LandmarkInstance]) -> list[Roi]:
        """Return the ROIs of the `detections` that duplicate neither one of `instances` nor each other."""
        policy = self.policy
        max_count = policy.max_instances if policy else None
        max_overlap = policy.max_roi_overlap if policy else self.predictor.max_roi_overlap
        # Of two ROIs that overlap, MediaPipe's solutions keep the one with the lower score.
        step = -1 if policy and not policy.is_tasks_api else 1
        boxes = detections.boxes[:max_count][::step]
        keypoints = detections.points[:max_count][::step]

        rois = [instance.roi for instance in instances]
        for box, points in zip(boxes, keypoints, strict=True):
            if any(self._matches_box(instance, box) for instance in instances):
                continue
            roi = self.predictor.compute_roi(box, points, policy)
            if all(roi.compute_iou(other) <= max_overlap for other in rois):
                rois.append(roi)
        new_rois = rois[len(instances) :][::step]
        return new_rois if max_count is None else new_rois[: max_count - len(instances)]

    def find_rois_in_window(self, image: ImageSource, window: Roi) -> list[Roi]:
        """Return the ROIs of the detections in a square `window`, in which small instances are large enough."""
        return self.select_candidate_rois(self.detect_in_window(image, window), [])

    def detect_in_window(self, image: ImageSource, window: Roi) -> RawDetections:
        """Run the detector on a square `window`, and return its detections in image coordinates."""
        size = self.predictor.spec.input_size
        crop_to_image = self.get_crop_transform(window, size)
        detections = self.detect(crop_to_image.crop(image, size, size), lenient=True)
        crop_boxes = xyxy_to_cxcywh(detections.boxes)
        centers = crop_to_image.transform_points(crop_boxes[:, :2])
        boxes = make_boxes(centers, crop_boxes[:, 2:] * (window.width / size))
        return RawDetections(boxes, detections.scores, crop_to_image.transform_points(detections.points), 0.0)

    def get_crop_transform(self, roi: Roi, size: int) -> Affine:
        """Return the transform from a `size` x `size` crop of `roi` to the image. A policy samples like MediaPipe."""
        crop_to_image = roi.to_affine(size)
        return FixedPointAffine(crop_to_image.matrix) if self.policy else crop_to_image

    def run_on_crop(
        self, session: InferenceSession, image: ImageSource, roi: Roi, size: int
    ) -> tuple[list[Array], Affine]:
        """Return a landmark network's outputs for `roi`, and the transform from its crop to the image."""
        crop_to_image = self.get_crop_transform(roi, size)
        return session(crop_to_image.crop(image, size, size, replicate_border=True)), crop_to_image

    def is_present(self, score: float, image: ImageSource, points: FloatArray) -> bool:
        """Return whether a landmark network's presence `score` and its (K, 3) `points` describe a real instance.

        The score is not enough: a network can keep predicting an instance in the replicated border of the image, or
        collapse one to a point.
        """
        x1, y1, x2, y2 = points_to_boxes(points[:, :2]).tolist()
        is_in_image = x2 > 0 and y2 > 0 and x1 < image.shape[1] and y1 < image.shape[0]
        has_extent = x2 - x1 + y2 - y1 > _MAX_COLLAPSED_SIZE
        return score >= self.predictor.get_min_presence_score(self.options) and is_in_image and has_extent

    def build_result(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], ids: Array | None = None
    ) -> Found:
        """Return the raw result for `instances`."""
        if instances:
            return self.predictor.postprocess_result(self._create_result(image, instances, ids), self.options)
        key = (image.shape, ids is None, self.options.masks)
        cached = self.predictor.last_empty_result
        if cached is None or cached[0] != key:
            cached = (key, self._create_result(image, [], ids))
            self.predictor.last_empty_result = cached
        return cached[1]

    def _create_result(self, image: ImageSource, instances: Sequence[LandmarkInstance], ids: Array | None) -> Found:
        height, width = image.shape[:2]
        point_count = len(self.predictor.spec.skeleton or ())
        points = np.array([instance.points for instance in instances]).reshape(len(instances), point_count, 3)
        columns = self.predictor.build_extra_columns(image, instances, points, self.options)
        point_scores = columns.pop("point_scores", 1.0) * compute_in_image_scores(points[..., :2], width, height)
        return self.predictor.create_result(
            width,
            height,
            names=self.classes[:1] * len(instances),
            scores=[instance.score for instance in instances],
            boxes=[instance.box for instance in instances],
            ids=ids,
            points=points[..., :2],
            point_scores=point_scores,
            **columns,
        )

    def _confirm_detections(self, image: ImageSource, detections: RawDetections) -> list[LandmarkInstance]:
        instances: list[LandmarkInstance] = []
        for roi in self.select_candidate_rois(detections, []):
            if (instance := self.predict_landmarks(image, roi)) and instance.is_distinct_from(instances):
                instances.append(instance)
        return instances

    def _matches_box(self, instance: LandmarkInstance, box: FloatArray) -> bool:
        x, y, _ = instance.points[self.predictor.anchor_point_indices].mean(axis=0).tolist()
        x1, y1, x2, y2 = box.tolist()
        offset_x = abs(x - (x1 + x2) / 2)
        offset_y = abs(y - (y1 + y2) / 2)
        return offset_x < _MAX_ANCHOR_OFFSET * (x2 - x1) and offset_y < _MAX_ANCHOR_OFFSET * (y2 - y1)


def fit_rotated_roi(points: FloatArray, angle: float) -> Roi:
    """Return the smallest ROI that is rotated by `angle` radians and contains the (K, 2) `points`."""
    rotation = make_rotation_matrix(angle)
    aligned_roi = box_to_roi(points_to_boxes(points @ rotation.T), angle)
    center_x, center_y = (np.array(aligned_roi[:2]) @ rotation).tolist()
    return aligned_roi._replace(x=center_x, y=center_y)


def map_points_to_image(crop_points: Array, crop_to_image: Affine) -> FloatArray:
    """Convert (K, 3) points from crop pixels to image pixels. Depth is scaled like x."""
    points = np.empty((len(crop_points), 3))
    points[:, :2] = crop_to_image.transform_points(crop_points[:, :2])
    points[:, 2] = crop_points[:, 2] * np.hypot(*crop_to_image.matrix[:, 0])
    return points


def rotate_to_image_axes(world_points: Array, roi: Roi) -> FloatArray:
    """Rotate metric points from the axes of the crop of `roi` to those of the image, and return them as (K, 3)."""
    rotated_points = world_points.reshape(-1, 3).astype(np.float64)
    rotated_points[:, :2] = rotated_points[:, :2] @ make_rotation_matrix(roi.angle)
    return rotated_points
