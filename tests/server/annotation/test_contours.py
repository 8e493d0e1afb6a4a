import numpy as np

from lookonce.datasets.polygons import polygons_to_mask
from lookonce.geometry.masks import Mask
from lookonce.server.annotation.contours import trace_mask_polygons


def test_polygons_preserve_components_and_holes():
    y, x = np.mgrid[:200, :300]
    rectangle = (x > 250) & (y < 40)
    for center_x, center_y, radius in np.random.default_rng(0).integers((70, 70, 30), (120, 120, 60), (10, 3)):
        ring = np.abs(np.hypot(x - center_x, y - center_y) - radius * 0.75) < radius / 4
        mask = ring | rectangle
        polygons = trace_mask_polygons(Mask.from_array(mask))
        rasterized = np.asarray(polygons_to_mask([np.array(polygon, float) for polygon in polygons], 300, 200))
        assert len(polygons) == 2
        assert (rasterized & mask).sum() / (rasterized | mask).sum() > 0.95
        assert not rasterized[center_y, center_x]
