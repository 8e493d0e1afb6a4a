"""Online calibration of confidence scores, whose scale differs between detectors and between classes."""

from lookonce.geometry.arrays import Array, FloatArray

#: Keeps a class without valid scores from dividing by zero.
_INITIAL_WEIGHT = 1e-100
#: The cube of a larger score could overflow.
_MAX_SCORE = 1e100


class ScoreCalibrator:
    """Divides each score by the reference score of its class.

    The reference score is the mean of the class's scores so far, weighted by their squares so that low-confidence
    detections have little effect. Plain Python is used because it is faster than numpy for a frame's few rows.

    Attributes:
        class_indices: An index for each class name seen so far.
    """

    def __init__(self) -> None:
        self.class_indices: dict[str, int] = {}
        self._square_sums: list[float] = []
        self._cube_sums: list[float] = []

    def calibrate_scores(self, names: Array, scores: FloatArray) -> tuple[list[int], list[float]]:
        """Update the reference scores with one frame's detections, and calibrate them.

        Args:
            names: (N,) class names.
            scores: (N,) raw scores.

        Returns:
            The class index of each detection, and its calibrated score from 0 to 1. A NaN score gives 1.
        """
        index_by_name = self.class_indices
        square_sums = self._square_sums
        cube_sums = self._cube_sums
        raw_scores = scores.tolist()
        class_indices = [index_by_name.setdefault(name, len(index_by_name)) for name in names.tolist()]
        while len(square_sums) < len(index_by_name):
            square_sums.append(_INITIAL_WEIGHT)
            cube_sums.append(0.0)
        for class_index, score in zip(class_indices, raw_scores, strict=True):
            if 0 < score < _MAX_SCORE:
                square_sums[class_index] += score * score
                cube_sums[class_index] += score * score * score

        # A class may have only false positives, so no reference is below half of that of all classes together.
        min_reference = sum(cube_sums) / (sum(square_sums) or 1) / 2
        if not min_reference:
            return class_indices, [1.0] * len(class_indices)
        references = [
            max(cube_sum / square_sum, min_reference)
            for cube_sum, square_sum in zip(cube_sums, square_sums, strict=True)
        ]
        calibrated_scores = []
        for class_index, score in zip(class_indices, raw_scores, strict=True):
            if score < 0:
                calibrated_scores.append(0.0)
            elif score < references[class_index]:
                calibrated_scores.append(score / references[class_index])
            else:
                calibrated_scores.append(1.0)
        return class_indices, calibrated_scores
