"""Facts about image files, which the reports and the file readers share."""

# Those of the formats that a report can draw.
DRAWABLE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
IMAGE_SUFFIXES = (*DRAWABLE_SUFFIXES, ".dng", ".heic", ".heif", ".pfm")

AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF's quarter turns, mirrored or not
