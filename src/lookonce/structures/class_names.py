"""The class names of COCO and ImageNet, and matching of class names that users type."""

from collections.abc import Iterable
from pathlib import Path

from lookonce.errors import UsageError, make_unknown_name_error

#: Indexed by COCO category id. The 11 unused ids are None.
COCO_NAMES_BY_ID = tuple(
    name or None
    for name in (  # noqa: SIM905
        ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,"
        "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,handbag,"
        "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
        "tennis racket,bottle,,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
        "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,"
        "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,"
        "hair drier,toothbrush"
    ).split(",")
)
COCO_IDS_BY_NAME = {name: category_id for category_id, name in enumerate(COCO_NAMES_BY_ID) if name}
COCO_CLASSES = tuple(COCO_IDS_BY_NAME)

#: ILSVRC 2012 classes, ordered by WordNet id. Each has its first lemma in WordNet 3.0, as in timm, except four that
#: would be duplicates: Cardigan Welsh corgi, crane bird, crane machine and tank suit.
IMAGENET_CLASSES = tuple(Path(__file__).with_name("imagenet.txt").read_text("utf-8").splitlines())


def resolve_class_names(requested: str | Iterable[str], classes: Iterable[str], description: str) -> tuple[str, ...]:
    """Match the value of the `only` option to `classes`, ignoring case, underscores and hyphens.

    Args:
        requested: Class names, or one comma-separated string.
        classes: The valid names.
        description: What an error message calls a class, such as "yolox-nano class".

    Returns:
        The requested names as `classes` spells them.

    Raises:
        UsageError: If `requested` is empty or has an unknown name.
    """
    names_by_key = {_normalize_name(name): name for name in classes}
    raw_names = requested.split(",") if isinstance(requested, str) else requested
    resolved = []
    for raw_name in raw_names:
        key = _normalize_name(raw_name)
        if not key:
            continue
        if key not in names_by_key:
            raise make_unknown_name_error(description, str(raw_name).strip(), names_by_key.values())
        resolved.append(names_by_key[key])
    if not resolved:
        raise UsageError("only= names no class")
    return tuple(resolved)


def _normalize_name(name: str) -> str:
    return " ".join(str(name).lower().replace("_", " ").replace("-", " ").split())
