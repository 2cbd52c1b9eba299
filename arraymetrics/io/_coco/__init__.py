"""Read and write COCO's JSON format. The public names are in `arraymetrics.coco`."""
