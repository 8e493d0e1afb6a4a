"""Progress bars, which are drawn on stderr only if it is a terminal."""

import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_DISPLAY_DELAY_SECONDS = 0.5

_is_enabled = True


def set_progress_bars_enabled(is_enabled: bool) -> None:
    """Show or hide all progress bars of this process."""
    global _is_enabled
    _is_enabled = is_enabled


def are_progress_bars_visible() -> bool:
    return _is_enabled and sys.stderr is not None and sys.stderr.isatty()


def create_progress_bar(label: str, total: int | None, unit: str) -> tqdm[NoReturn]:
    """Create a progress bar that appears after half a second, and is erased when it is closed.

    Args:
        label: The text before the bar.
        total: The expected number of units, or None if it is unknown.
        unit: The name of one unit. With "B", sizes are shown with SI prefixes.
    """
    from tqdm import tqdm

    class UnmonitoredProgressBar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's monitor thread would outlive the bar

    return UnmonitoredProgressBar(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        delay=_DISPLAY_DELAY_SECONDS,
        leave=False,
        disable=not are_progress_bars_visible(),
    )
