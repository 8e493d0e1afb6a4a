"""A small synthetic sample of every label and result format that needs no optional dependency."""

import gzip
import io
import json
import struct

from PIL import Image


def encode_image(image_format="JPEG", mode="RGB", color=(200, 30, 30)):
    """Encode a black 40x30 image with one rectangle of `color`."""
    image = Image.new(mode, (40, 30))
    image.paste(color, (5, 5, 20, 25))
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return buffer.getvalue()


def format_json_lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


JPEG = encode_image()
UNCOMPRESSED_RLE = {"size": [30, 40], "counts": [155, 20, 10, 20, 995]}
COMPRESSED_RLE = {"size": [30, 40], "counts": "k4d0:0in0"}
_COCO_IDS = {"image_id": 1, "category_id": 1}
COCO_LABELS = {
    "images": [
        {"id": 1, "file_name": "a.jpg", "width": 40, "height": 30, "split": "train"},
        {"id": "2", "file_name": "b.jpg", "clip": "walk", "frame": 3, "time": 0.1},
    ],
    "categories": [
        {"id": 1, "name": "cat"},
        {"id": 2, "name": "dog", "keypoints": ["left_ear", "right_ear"], "skeleton": [[1, 2]]},
    ],
    "annotations": [
        {"id": 1, **_COCO_IDS, "bbox": [5, 5, 15, 20], "area": 300, "segmentation": [[5, 5, 20, 5, 20, 25]]},
        {"id": 2, **_COCO_IDS, "iscrowd": 1, "segmentation": UNCOMPRESSED_RLE},
        {"id": 3, **_COCO_IDS, "category_id": 2, "bbox": [1, 1, 9, 9], "keypoints": [2, 2, 2, 8, 2, 1]},
        {"id": 4, **_COCO_IDS, "image_id": "2", "corners": [1, 1, 9, 2, 8, 9, 0, 8], "track_id": 4},
    ],
}
COCO_RESULTS = [
    {**_COCO_IDS, "bbox": [5, 5, 15, 20], "score": 0.9, "segmentation": COMPRESSED_RLE},
    {**_COCO_IDS, "category_id": 2, "bbox": [1, 1, 9, 9], "score": 0.5, "keypoints": [2, 2, 1, 8, 2, 1]},
    {
        **_COCO_IDS,
        "image_id": "walk.mp4#3",
        "file_name": "walk.mp4",
        "category_name": "cat",
        "bbox": [1, 1, 9, 9],
        "score": 0.4,
        "track_id": 1,
    },
]
VOC_XML = """<annotation><filename>a.jpg</filename><size><width>40</width><height>30</height></size>
<object><name>cat</name><difficult>0</difficult>
<bndbox><xmin>6</xmin><ymin>6</ymin><xmax>20</xmax><ymax>25</ymax></bndbox></object>
</annotation>"""
DLIB_XML = """<dataset><images>
<image file="a.jpg"><box top="5" left="5" width="15" height="20" ignore="0"><label>face</label>
<part name="00" x="7" y="9"/>
<part name="01" x="15" y="9"/></box></image>
</images></dataset>"""
CVAT_XML = """<annotations><meta><task><labels><label><name>cat</name></label></labels></task></meta>
<image name="a.jpg" width="40" height="30" subset="train">
<box label="cat" xtl="5" ytl="5" xbr="20" ybr="25" rotation="10"><attribute name="difficult">true</attribute></box>
<polygon label="cat" points="5,5;20,5;20,25"/>
<ellipse label="cat" cx="20" cy="15" rx="5" ry="3"/>
<mask label="cat" left="2" top="2" width="3" height="2" rle="1, 4, 1"/>
<points label="dot" points="1,1;2,3"/>
<skeleton label="dog"><points label="nose" points="3,3" occluded="1"/><points label="tail" points="9,9"/></skeleton>
<tag label="indoors"/>
</image></annotations>"""
CVAT_VIDEO_XML = """<annotations><meta><task><size>3</size><source>walk.mp4</source>
<original_size><width>40</width><height>30</height></original_size></task></meta>
<track id="0" label="cat">
<box frame="0" outside="0" xtl="5" ytl="5" xbr="20" ybr="25"/>
<polygon frame="1" points="5,5;20,5;20,25"/>
</track></annotations>"""
LABELME_LABELS = {
    "imagePath": "a.jpg",
    "imageWidth": 40,
    "imageHeight": 30,
    "shapes": [
        {"label": "cat", "shape_type": "rectangle", "points": [[5, 5], [20, 25]], "group_id": 1},
        {"label": "nose", "shape_type": "point", "points": [[9, 9]], "group_id": 1},
        {"label": "dog", "shape_type": "polygon", "points": [[1, 1], [9, 1], [9, 9]], "group_id": None},
        {"label": "ball", "shape_type": "circle", "points": [[30, 20], [33, 20]]},
        {"label": "ship", "shape_type": "rotation", "points": [[1, 1], [9, 2], [8, 9], [0, 8]]},
    ],
}
YOLO_CONFIG = "train: images\nval: list.txt\nnames:\n  0: cat\n  1: dog\n"
YOLO_POSE_CONFIG = "names: [cat]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\nkpt_names: {0: [a, b]}\nskeleton: [[0, 1]]\n"
MOT_SEQUENCE_INFO = "[Sequence]\nimDir=img1\nframeRate=10\nseqLength=4\nimWidth=40\nimHeight=30\n"
MOT_RESULTS = "".join(f"{frame},1,{frame * 4},5,8,20,0.9,-1,-1,-1\n" for frame in (1, 2, 3, 5, 6, 7))
DEEPLABCUT_CSV = "scorer,m,m,m,m\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\nlabeled-data/v/img1.jpg,3,4,20,25\n"
MNIST_CSV = "".join(",".join(map(str, [label, *range(101, 165)])) + "\n" for label in (1, 2))
IDX_IMAGES = struct.pack(">4B3I", 0, 0, 8, 3, 2, 3, 3) + bytes(range(18))
IDX_LABELS = struct.pack(">4BI2B", 0, 0, 8, 1, 2, 1, 2)

_ROW = {"name": "cat", "score": 0.9, "box": [5, 5, 20, 25]}
_IMAGE_RESULT = {"source": "a.jpg", "frame": 0, "time": None, "width": 40, "height": 30, "model": "m", "version": 1}
_SKELETON = {"name": "two", "points": ["left_ear", "right_ear"], "edges": [[0, 1]], "pairs": [[0, 1]]}
_POINTS = {"points": [[7, 9], [15, 9]], "point_scores": [1, 0.5], "points_3d": [[0, 0, 0], [0.1, 0, 0]]}
_ATTRIBUTES = {"side": "left", "gesture": "fist", "hands_up": True, "yaw": 3.5, "angles": {"left_knee": 90}}
_ROWS = [
    _ROW | _POINTS | _ATTRIBUTES | {"mask": COMPRESSED_RLE},
    _ROW | {"name": "tag", "owner": 0, "corners": [[1, 1], [9, 2], [8, 9], [0, 8]]},
]
IMAGE_RESULTS_JSONL = format_json_lines(
    _IMAGE_RESULT | {"found": _ROWS, "skeletons": {"cat": _SKELETON}, "path": "a.jpg"},
    _IMAGE_RESULT | {"source": "b.jpg", "found": [], "keys": ["points", "yaw"], "skeletons": {"face": "face-5"}},
)
_VIDEO_RESULT = _IMAGE_RESULT | {"source": "walk", "path": "a.jpg", "live": False, "dropped": 0, "gap": 0}
VIDEO_RESULTS_JSONL = format_json_lines(
    *(
        _VIDEO_RESULT
        | {
            "frame": index,
            "time": index / 10,
            "fingerprint": None,
            "found": [_ROW | {"box": [index * 4, 5, index * 4 + 12, 25], "id": 1}],
        }
        for index in (0, 1, 2, 4, 5, 6)
    )
)

_TWO_IMAGES = {"a.jpg": JPEG, "b.jpg": JPEG}
_YOLO_FILES = {"images/a.jpg": JPEG, "data.yaml": YOLO_CONFIG}
_SAMPLE_SOURCES = {
    "coco": _TWO_IMAGES | {"labels.json": json.dumps(COCO_LABELS)},
    "coco-results": {"results.json": json.dumps(COCO_RESULTS)},
    "coco-boxes": {"results.json": json.dumps([{**_COCO_IDS, "bbox": [5, 5, 15, 20], "score": 0.9}] * 2)},
    "voc": {"JPEGImages/a.jpg": JPEG, "Annotations/a.xml": VOC_XML, "ImageSets/Main/train.txt": "a\n"},
    "dlib": {"a.jpg": JPEG, "training.xml": DLIB_XML},
    "cvat": {"a.jpg": JPEG, "annotations.xml": CVAT_XML},
    "cvat-video": {"annotations.xml": CVAT_VIDEO_XML},
    "labelme": {"a.jpg": JPEG, "a.json": json.dumps(LABELME_LABELS)},
    "yolo": _YOLO_FILES | {"labels/a.txt": "0 0.3 0.5 0.4 0.6\n1 0.5 0.5 0.2 0.2\n", "list.txt": "images/a.jpg\n"},
    "yolo-polygons": {"a.jpg": JPEG, "classes.txt": "cat\n", "a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.8 0.9\n"},
    "yolo-oriented": {"a.jpg": JPEG, "a.txt": "0 0.1 0.1 0.5 0.2 0.4 0.8 0.0 0.7\n"},
    "yolo-poses": _YOLO_FILES
    | {"data.yaml": YOLO_POSE_CONFIG, "labels/a.txt": "0 0.3 0.5 0.4 0.6 0.2 0.3 2 0.4 0.3 1\n"},
    "detections": {"a.jpg": JPEG, "a.txt": "cat 0.9 5 5 20 25\n"},
    "dota": {"images/a.jpg": JPEG, "labelTxt/a.txt": "gsd:0.1\n1 1 9 2 8 9 0 8 ship 0\n"},
    "visdrone": {"images/a.jpg": JPEG, "annotations/a.txt": "5,5,15,20,1,4,0,1\n"},
    "mot": {
        "walk/img1/000001.jpg": JPEG,
        "walk/seqinfo.ini": MOT_SEQUENCE_INFO,
        "walk/gt/labels.txt": "pedestrian\ncar\n",
        "walk/gt/gt.txt": "1,1,5,5,15,20,1,1,1\n2,1,6,5,15,20,1,2,0.5\n",
    },
    "mot-results": {"results.txt": MOT_RESULTS, "seqinfo.ini": MOT_SEQUENCE_INFO},
    "deeplabcut": {"labeled-data/v/img1.jpg": JPEG, "labeled-data/v/CollectedData_m.csv": DEEPLABCUT_CSV},
    "mnist": {"train.csv": MNIST_CSV, "test.csv.gz": gzip.compress(MNIST_CSV.encode(), mtime=0)},
    "idx": {"train-images-idx3-ubyte": IDX_IMAGES, "train-labels-idx1-ubyte": IDX_LABELS},
    "masks": {"images/a.jpg": JPEG, "masks/a.png": encode_image("PNG", "L", 1), "_classes.csv": "0, sky\n1, cat\n"},
    "color-masks": {"images/a.jpg": JPEG, "masks/a.png": encode_image("PNG"), "class_dict.csv": "cat,200,30,30\n"},
    "image-jsonl": _TWO_IMAGES | {"results.jsonl": IMAGE_RESULTS_JSONL},
    "video-jsonl": {"a.jpg": JPEG, "results.jsonl": VIDEO_RESULTS_JSONL},
}
#: For each sample name, the content of its files by relative path.
SAMPLES = {
    sample_name: {
        filename: content.encode() if isinstance(content, str) else content for filename, content in files.items()
    }
    for sample_name, files in _SAMPLE_SOURCES.items()
}
