"""Boxes, masks, affine transforms, NMS and linear assignment, as functions over numpy arrays."""
