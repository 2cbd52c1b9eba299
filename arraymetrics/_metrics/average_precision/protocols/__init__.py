"""Each benchmark's rules, by the name that `protocol` takes."""

from arraymetrics._metrics.average_precision.protocols.base import EvalProtocol
from arraymetrics._metrics.average_precision.protocols.coco import Coco
from arraymetrics._metrics.average_precision.protocols.dota import Dota
from arraymetrics._metrics.average_precision.protocols.lvis import Lvis, LvisFixed
from arraymetrics._metrics.average_precision.protocols.openimages import OpenImages
from arraymetrics._metrics.average_precision.protocols.ultralytics import Ultralytics
from arraymetrics._metrics.average_precision.protocols.voc import Voc, Voc07

PROTOCOLS: dict[str, EvalProtocol] = {
    "coco": Coco(),
    "lvis": Lvis(),
    "lvis_fixed": LvisFixed(),
    "voc07": Voc07(),
    "voc": Voc(),
    "dota": Dota(),
    "ultralytics": Ultralytics(),
    "openimages": OpenImages(),
}
