"""The ways in which predictions commonly number their classes differently from the targets."""

from typing import Literal, NamedTuple

from arraymetrics._validation.evidence import Convention


class LabelMapping(NamedTuple):
    """A candidate correction of the predicted labels.

    Attributes:
        numbering: What a predicted label plus `offset` is: a class id, an index into the classes
            sorted by id, or an index into the classes as the ground truth lists them.
        offset: The number to add to each predicted label.
        description: Completes "The predicted labels look ...".
    """

    numbering: Literal["id", "sorted", "listed"]
    offset: int
    description: str

    def describe_convention(self, key: str) -> Convention:
        """Word the cause and the hint for predictions that have their labels under `key`."""
        return Convention(
            f"The predicted labels look {self.description}",
            f"Number the classes in `{key}` as the ground truth does, from the same first id.",
        )


# These two need no list of the classes, so they also apply to arrays.
LABEL_SHIFTS = (
    LabelMapping("id", 1, "shifted, each one too low"),
    LabelMapping("id", -1, "shifted, each one too high"),
)
LABEL_MAPPINGS = (
    *LABEL_SHIFTS,
    LabelMapping("sorted", 0, "like positions from 0 among the categories in order of id"),
    LabelMapping("sorted", -1, "like positions from 1 among the categories in order of id"),
    LabelMapping("listed", 0, "like positions from 0 in the list of categories"),
    LabelMapping("listed", -1, "like positions from 1 in the list of categories"),
)
