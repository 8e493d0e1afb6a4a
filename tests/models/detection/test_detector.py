import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lookonce as lo


@pytest.mark.parametrize(("name", "min_ap"), [("yolox-nano", 0.282), ("efficientdet-lite0", 0.27), ("detr-r50", 0.38)])
def test_box_ap_by_pycocotools(name, min_ap, shared_data, load_model, tmp_path):
    lo.save(lo.watch(shared_data / "coco-val2017/val2017", load_model(name), threshold=0.01), tmp_path / "results.json")
    ground_truth = COCO(shared_data / "coco-val2017/annotations/instances_val2017.json")
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(tmp_path / "results.json")), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[0] >= min_ap
