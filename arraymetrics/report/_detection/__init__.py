"""The detection report. Its public names are those of `arraymetrics.report`."""
