"""Detect, segment and track objects, faces, hands and bodies in images, video and camera feeds.

```python
import lookonce as lo

found = lo.load("objects")(lo.SAMPLE)
lo.draw(lo.SAMPLE, found).save("found.jpg")
```
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookonce.errors import LookonceError, ModelError, SourceError, UsageError

if TYPE_CHECKING:
    from lookonce import ops
    from lookonce.analytics.blur.pipeline import blur
    from lookonce.analytics.counting.counter import count
    from lookonce.analytics.counting.counts import Counts
    from lookonce.analytics.counting.events import Event
    from lookonce.analytics.cutout.extraction import cutout
    from lookonce.batch.api import find
    from lookonce.evaluation.evaluate import evaluate
    from lookonce.evaluation.scores import Scores
    from lookonce.exporters.api import export
    from lookonce.generation.api import generate
    from lookonce.geometry.masks import Mask
    from lookonce.inference.stream import Stream
    from lookonce.inference.track import track
    from lookonce.inference.watch import watch
    from lookonce.io.readers import read
    from lookonce.io.render import draw
    from lookonce.io.writers import save
    from lookonce.models.factory import load
    from lookonce.models.model import Model
    from lookonce.server.runner import serve
    from lookonce.structures.data_frame import to_pandas
    from lookonce.structures.found import Found, Row
    from lookonce.structures.frame import Frame
    from lookonce.structures.skeletons import Skeleton
    from lookonce.training.api import train

__version__ = "0.1.0"

SAMPLE = Path(__file__).with_name("sample.jpg")
"""A public-domain sample image: the astronaut Eileen Collins, by NASA."""

__all__ = [
    "SAMPLE",
    "Counts",
    "Event",
    "Found",
    "Frame",
    "LookonceError",
    "Mask",
    "Model",
    "ModelError",
    "Row",
    "Scores",
    "Skeleton",
    "SourceError",
    "Stream",
    "UsageError",
    "blur",
    "count",
    "cutout",
    "draw",
    "evaluate",
    "export",
    "find",
    "generate",
    "load",
    "ops",
    "read",
    "save",
    "serve",
    "to_pandas",
    "track",
    "train",
    "watch",
]

# Public names are imported on first use, so that `import lookonce` loads neither numpy nor an inference runtime.
_MODULES_BY_NAME = {
    "Counts": "lookonce.analytics.counting.counts",
    "Event": "lookonce.analytics.counting.events",
    "Found": "lookonce.structures.found",
    "Frame": "lookonce.structures.frame",
    "Mask": "lookonce.geometry.masks",
    "Model": "lookonce.models.model",
    "Row": "lookonce.structures.found",
    "Scores": "lookonce.evaluation.scores",
    "Skeleton": "lookonce.structures.skeletons",
    "Stream": "lookonce.inference.stream",
    "blur": "lookonce.analytics.blur.pipeline",
    "count": "lookonce.analytics.counting.counter",
    "cutout": "lookonce.analytics.cutout.extraction",
    "draw": "lookonce.io.render",
    "evaluate": "lookonce.evaluation.evaluate",
    "export": "lookonce.exporters.api",
    "find": "lookonce.batch.api",
    "generate": "lookonce.generation.api",
    "load": "lookonce.models.factory",
    "read": "lookonce.io.readers",
    "save": "lookonce.io.writers",
    "serve": "lookonce.server.runner",
    "to_pandas": "lookonce.structures.data_frame",
    "track": "lookonce.inference.track",
    "train": "lookonce.training.api",
    "watch": "lookonce.inference.watch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "ops":
            return import_module("lookonce.ops")
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'lookonce' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES_BY_NAME[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
