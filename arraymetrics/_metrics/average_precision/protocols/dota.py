"""DOTA's rules, as its development kit applies them."""

from arraymetrics._metrics.average_precision.protocols.voc import Voc07


class Dota(Voc07):
    """DOTA. Polygons are its task 1, and boxes its task 2."""

    title = "DOTA"
    is_strict = True
