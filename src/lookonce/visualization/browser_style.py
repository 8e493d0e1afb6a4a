"""The palette and the skeletons as a JavaScript module, so that a browser draws results like `annotate_image`."""

import json

from lookonce.structures.class_names import COCO_IDS_BY_NAME
from lookonce.structures.skeletons import SKELETONS
from lookonce.visualization.primitives import PALETTE


def build_style_module() -> str:
    """Return the source of an ES module that exports `PALETTE`, `COCO_IDS` and `SKELETONS`."""
    exports = {
        "PALETTE": [f"#{bytes(color).hex()}" for color in PALETTE],
        "COCO_IDS": COCO_IDS_BY_NAME,
        "SKELETONS": {
            name: {"points": skeleton.points, "edges": skeleton.edges, "pairs": skeleton.pairs}
            for name, skeleton in SKELETONS.items()
        },
    }
    return "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in exports.items())
