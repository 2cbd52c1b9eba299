"""Segmentation: metrics of label maps, which give each pixel a class or a segment."""
