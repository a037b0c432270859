"""Progress bars, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from knapper.cli.output import shown
from knapper.core.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar per stage on a terminal; in a log, the finished bars once the work has succeeded."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )

    def finish() -> None:
        for task in display.tasks[-1:]:
            display.update(task.id, total=task.total or 1, completed=task.total or 1)

    def show(stage: str, done: int, total: int | None) -> None:
        if done:
            display.advance(display.task_ids[-1])
        else:
            finish()
            display.add_task(shown(stage), total=total)

    if console.is_terminal:
        with display:
            yield Progress(show)
            finish()
    else:
        yield Progress(show)
        finish()
        if display.tasks:
            console.print(display.get_renderable())
