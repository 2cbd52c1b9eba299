"""The validated settings of panoptic quality, and its limits."""

from dataclasses import dataclass, field

# The intersections of an image are a dense table, which has 256 MiB at this size.
MAX_SEGMENTS = 2**13
DEFAULT_MAX_SEGMENTS = 512
MAX_CLASS_ID = 2**20  # classes are looked up in a table that is indexed by id
MAX_PIXELS = 2**30 - 1  # twice an area fits in 32 bits


@dataclass(frozen=True)
class PanopticSettings:
    """The settings of `panoptic_quality`, with sorted class ids."""

    things: tuple[int, ...]
    stuffs: tuple[int, ...]
    allow_unknown_preds_category: bool = False
    label_divisor: int | None = None
    diagnostics: bool = False
    # It changes no count, so it is not in the fingerprint, and a run can resume with a larger one.
    max_segments: int = field(default=DEFAULT_MAX_SEGMENTS, repr=False)

    @property
    def classes(self) -> tuple[int, ...]:
        """The id of each class index: first the things, then the stuffs."""
        return self.things + self.stuffs

    @property
    def shared_classes(self) -> list[int]:
        """The ids that are both a thing and a stuff, which only `isthing` can tell apart."""
        return sorted(set(self.things).intersection(self.stuffs))
