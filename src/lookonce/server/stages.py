"""Reports a detector's candidates before thresholding and non-maximum suppression."""

from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.server.schemas.results import DetectorStages, ResultRow
from lookonce.structures.found import Row
from lookonce.structures.frame import Frame

#: Nearly every grid cell has a score above 0. From this score on, it counts as a candidate.
_MIN_CANDIDATE_SCORE = 0.01
#: The counts include every candidate, but only this many are sent for drawing.
_MAX_SENT_CANDIDATES = 1000


def check_stages_support(model: Model) -> None:
    """Raise a `UsageError` unless `compute_stages` supports `model`."""
    if not model.capabilities.exposes_candidates:
        raise UsageError(f"Model {model.name!r} has no stages: they require a box detector without tile or then.")


def compute_stages(model: Model, frame: Frame) -> DetectorStages:
    """Run `model` on `frame` with a low threshold and without suppression, and summarize the candidates."""
    threshold = model.options.threshold
    min_score = min(_MIN_CANDIDATE_SCORE, threshold)
    candidates = model(frame, threshold=min_score, iou=None if model.options.iou is None else 1.0)
    best_indices = (-candidates.scores).argsort(kind="stable")[:_MAX_SENT_CANDIDATES]
    return DetectorStages(
        least=min_score,
        candidates=len(candidates),
        passed=int((candidates.scores >= threshold).sum()),
        best=[_serialize_candidate(row) for row in candidates[best_indices]],
    )


def _serialize_candidate(row: Row) -> ResultRow:
    # Indexing a row returns arrays, which orjson serializes as lists.
    candidate = ResultRow(name=row.name, score=row.score, box=row["box"])
    if row.corners is not None:
        candidate["corners"] = row["corners"]
    return candidate
