"""Progress bars and tables for a person at a terminal. Logs and pipes never load rich."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pykaldi_nnet.export.text import printable


@contextmanager
def progress(description: str, unit: str = "frames") -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work done. Tables do not tell their length."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.completed:,.0f}} {unit}"),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda amount: bar.advance(task, amount)


class Noted(NamedTuple):
    """Text with a faint note, if there is one, on the next line."""

    text: str
    note: str


Cell = str | Noted


def print_table(
    title: Cell,
    labels: Sequence[str],
    figures: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    footnote: str,
) -> None:
    """Print on standard output, under the headings of labels and then of figures.

    Cells are plain text, never markup. Long labels are folded, so that nothing is cut off.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def plain(cell: Cell, style: str = "") -> Text:
        text, note = (cell, "") if isinstance(cell, str) else cell
        return Text.assemble((printable(text), style), (note and f"\n{printable(note)}", "dim"))

    columns = [Column(name, overflow="fold") for name in labels]
    columns += [Column(name, justify="right", no_wrap=True) for name in figures]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(plain, row))
    Console().print(plain(title, "bold"), table, Text(footnote, "dim"), sep="\n")
