"""A progress bar on standard error, shown only on a terminal and only for slow operations."""

import contextlib
import sys
from collections.abc import Callable, Iterator

# Receives the name of the current stage and its completed fraction, from 0 to 1.
ProgressCallback = Callable[[str, float], None]

_DELAY_SECONDS = 0.5  # a faster operation shows no bar
_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {elapsed}"


def skip_progress(stage: str, fraction: float) -> None:
    """Ignore a progress update. This is the `ProgressCallback` that displays nothing."""


@contextlib.contextmanager
def open_progress_bar(enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar, and erase the bar on exit.

    The callback does nothing if the argument is false or standard error is not a terminal.
    """
    if not (enabled and sys.stderr.isatty()):
        yield skip_progress
        return
    from tqdm import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0  # a monitor thread would keep the readers from forking

    with ProgressBar(
        total=1, leave=False, delay=_DELAY_SECONDS, miniters=0, bar_format=_BAR_FORMAT
    ) as bar:

        def update_bar(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.n = bar.last_print_n = fraction
            bar.update(0)  # redraws, subject to tqdm's delay and rate limit

        yield update_bar
