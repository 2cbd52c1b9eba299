"""Panoptic quality, by the rules of COCO's panopticapi."""
