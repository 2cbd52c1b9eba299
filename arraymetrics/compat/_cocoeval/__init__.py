"""The implementation of `arraymetrics.cocoeval`, which has pycocotools' interface."""
