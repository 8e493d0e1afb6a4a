"""The holistic model: person boxes, a body in each box, and the face and hands that each body's landmarks locate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import FloatArray, ImageSource, IntArray
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.families import create_component
from lookonce.models.landmarks.body_fusion import (
    IMAGE_CROP_SCALES,
    MIN_BLAZEPOSE_SCORE,
    deduplicate_bodies,
    find_duplicate_bodies,
    predict_blazepose_body,
    predict_fused_body,
)
from lookonce.models.landmarks.body_parts import (
    FACE,
    HAND_SIDES,
    PartPrior,
    Parts,
    assign_parts,
    compute_part_priors,
    detect_part,
)
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance, LandmarkPredictor
from lookonce.models.landmarks.movenet import MoveNet
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found
from lookonce.structures.owners import get_root_indices

#: A box needs this fraction of the threshold, and at least this score: weaker boxes are numerous and rarely people.
_BOX_THRESHOLD_FACTOR = 0.8
_MIN_BOX_SCORE = 0.1


class PersonInstance(NamedTuple):
    """One person's body, with the face and hands that were assigned to it."""

    body: LandmarkInstance
    parts: Parts


class HolisticPredictor(Predictor):
    """The networks for bodies, faces and hands. Without a person detector, BlazePose's own detector is used."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self.faces = create_component(spec, files, "faces", LandmarkPredictor)
        self.hands = create_component(spec, files, "hands", LandmarkPredictor)
        self.pose = create_component(spec, files, "pose", LandmarkPredictor)
        self.detector = create_component(spec, files, "detector", Predictor) if "detector" in spec.parts else None
        self.movenet = MoveNet(files["movenet"]) if "movenet" in files else None

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            video_pipeline="holistic", supports_masks=True, supports_low_threshold=False, accepts_lazy_images=True
        )

    def bind(self, options: InferenceOptions) -> HolisticCascade:
        """Return the steps of this model with `options`, for a video pipeline to call separately."""
        return HolisticCascade(self, options)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        cascade = self.bind(options)
        sessions = cascade.pose.get_sessions()
        if self.movenet:
            sessions[0] = self.movenet.session  # BlazePose's own detector is not needed.
        if self.detector:
            sessions += self.detector.get_sessions(options)
        for part_cascade in dict.fromkeys(cascade.part_cascades.values()):
            sessions += part_cascade.get_sessions()
        return sessions

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        cascade = self.bind(options)
        return [cascade.build_result(image, cascade.predict_people(image)) for image in images]

    def postprocess_tiled(self, result: Found) -> Found:
        """Two windows can give one person boxes that are too different to be merged, but their points coincide."""
        indices = np.flatnonzero(result.names == "person")
        if len(indices) > 1:
            duplicates = find_duplicate_bodies(
                result["points"][indices], result["point_scores"][indices], result.boxes[indices]
            )
            result = result[~np.isin(get_root_indices(result), indices[list(duplicates)])]
        class_indices = [self.spec.classes.index(name) for name in result.names]
        return result[np.argsort(class_indices, kind="stable")]


class HolisticCascade:
    """A `HolisticPredictor` with options.

    Attributes:
        has_detector: Whether there is a person detector. Without one, `pose` runs its own detector.
        pose: The cascade for bodies.
        part_cascades: The cascade for each of the parts "face", "left" and "right" that the options select.
    """

    def __init__(self, predictor: HolisticPredictor, options: InferenceOptions) -> None:
        self.predictor = predictor
        self.has_detector = predictor.detector is not None
        self.pose = predictor.pose.bind()
        self._faces = predictor.faces.bind()
        self._hands = predictor.hands.bind()
        self.set_options(options)

    def set_options(self, options: InferenceOptions) -> None:
        """Use `options` from now on. `pose` remains the same object."""
        self.options = options
        self._selected_classes = options.only or self.predictor.spec.classes
        if self.has_detector:
            pose_threshold = 0.0 if self.predictor.movenet else MIN_BLAZEPOSE_SCORE
            self.pose.options = replace(self.pose.options, threshold=pose_threshold, masks=options.masks)
        else:
            self.pose.options = replace(
                self.pose.options, threshold=options.threshold, iou=options.iou, masks=options.masks
            )
        cascades = {FACE: self._faces, "left": self._hands, "right": self._hands}
        self.part_cascades = {
            part: cascade for part, cascade in cascades.items() if cascade.classes[0] in self._selected_classes
        }

    def predict_people(self, image: ImageSource) -> list[PersonInstance]:
        """Return every person in a still image, by descending score."""
        if self.has_detector:
            bodies = deduplicate_bodies(
                self.predict_body(image, row.box, row.score) for row in self.detect_people(image)
            )
        else:
            bodies = self.pose.predict_instances(image)
        priors = [self.get_part_priors(body) for body in bodies]
        candidates = [self._detect_parts(image, body_priors) for body_priors in priors]
        return list(map(PersonInstance, bodies, assign_parts(priors, candidates), strict=True))

    def detect_people(self, image: ImageSource) -> Found:
        """Return the boxes that may contain a person."""
        assert self.predictor.detector
        threshold = max(self.options.threshold * _BOX_THRESHOLD_FACTOR, _MIN_BOX_SCORE)
        return self.predictor.detector.predict_image(
            image, replace(self.options, only=("person",), threshold=threshold)
        )

    def predict_body(
        self, image: ImageSource, box: FloatArray, score: float, crop_scales: tuple[float, ...] = IMAGE_CROP_SCALES
    ) -> LandmarkInstance | None:
        """Return the body in a `box` from `detect_people` with the given `score`, if it reaches the threshold."""
        body: LandmarkInstance | None
        if self.predictor.movenet:
            body = predict_fused_body(self.predictor.movenet, self.pose, image, box, score, crop_scales)
        else:
            body = predict_blazepose_body(self.pose, image, box, score)
        return body if body and body.score >= self.options.threshold else None

    def get_part_priors(self, body: LandmarkInstance) -> dict[str, PartPrior]:
        """Return the priors of `body` for the parts that the options select."""
        if not self.part_cascades:
            return {}
        return {name: prior for name, prior in compute_part_priors(body).items() if name in self.part_cascades}

    def build_result(self, image: ImageSource, people: Sequence[PersonInstance], ids: IntArray | None = None) -> Found:
        """Return the raw result: people first, then their faces, then their hands. A part has its person's id."""
        results = [self.pose.build_result(image, [person.body for person in people])]
        part_owners = []
        for cascade in dict.fromkeys(self.part_cascades.values()):
            parts = []
            for person_index, person in enumerate(people):
                for part in self._get_parts(cascade, person.parts):
                    parts.append(part)
                    part_owners.append(person_index)
            results.append(cascade.build_result(image, parts))
        result = concatenate_results(results)

        owners = [-1] * len(people) + part_owners
        facing = result["facing"].copy()
        for owner, direction in zip(owners, facing.tolist(), strict=True):
            if owner >= 0 and direction:  # A face mesh is more accurate than the five points on a body's head.
                facing[owner] = direction
        result = result.replace(
            model=self.predictor.name,
            owners=owners,
            ids=None if ids is None else ids[[*range(len(people)), *part_owners]],
            readings={**result.readings, "facing": facing},
        )
        return result if "person" in self._selected_classes else result[len(people) :]

    def _detect_parts(self, image: ImageSource, priors: Mapping[str, PartPrior]) -> dict[str, LandmarkInstance | None]:
        return {name: detect_part(self.part_cascades[name], image, prior) for name, prior in priors.items()}

    def _get_parts(self, cascade: Cascade, parts: Parts) -> list[LandmarkInstance]:
        """Return the `parts` that `cascade` predicted. A hand takes the side of its arm, and not the predicted one."""
        if cascade is self._faces:
            return [parts[FACE]] if FACE in parts else []
        return [
            replace(parts[side], right_hand_probability=float(side == "right")) for side in HAND_SIDES if side in parts
        ]
