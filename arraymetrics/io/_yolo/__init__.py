"""Reader for YOLO's format: one text file per image, with normalized coordinates."""
