from contextlib import ExitStack
from typing import Annotated

from pykaldi_nnet.cli.tool import UsageError, tool
from pykaldi_nnet.errors import NothingDoneError, located, require
from pykaldi_nnet.io.entries import INT_ENTRY
from pykaldi_nnet.io.posterior import POSTERIOR
from pykaldi_nnet.io.tables import RandomAccessTable, TableWriter, read_table
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.layout import parse_sizes
from pykaldi_nnet.nnet1.targets import paste


@tool
def paste_post(
    length_rspecifier: str,
    dims: str,
    posterior_rspecifiers: list[str],
    posterior_wspecifier: str,
    *,
    allow_partial: Annotated[
        bool, "Also write utterances that only some of the tables have"
    ] = False,
) -> None:
    """Join the targets of two or more tasks, for a network with a block of outputs for each.

    The first table gives each utterance's number of frames, as feat-to-len writes it. <dims>
    lists the sizes of the blocks, as in 1029:1124.
    """
    if (count := len(posterior_rspecifiers)) < 2:
        raise UsageError("give at least two tables of posteriors")
    with located(f"dimensions {dims}"):
        sizes = parse_sizes(dims)
        require(len(sizes) == count, f"{len(sizes)} are listed for {count} tables")
        require(min(sizes) > 0 and sum(sizes) < 2**31, "they must be positive, and fit 32 bits")
    done = missing = failed = 0
    with TableWriter(posterior_wspecifier, POSTERIOR) as writer, ExitStack() as stack:
        tables = [
            stack.enter_context(RandomAccessTable(name, POSTERIOR))
            for name in posterior_rspecifiers
        ]
        for key, frames in read_table(length_rspecifier, INT_ENTRY):
            tasks = [table.get(key) for table in tables]
            absent = [number for number, task in enumerate(tasks, 1) if task is None]
            if absent and (len(absent) == count or not allow_partial):
                log.warning("%s, no posteriors in the streams %s; skipping it", key, absent)
                missing, failed = missing + (1 in absent), failed + (1 not in absent)
                continue
            with located(f"utterance {key}"):
                writer.write(key, paste(tasks, sizes, frames))
            done += 1
    log.info(
        "Pasted posteriors for %d sentences, missing sentences %d, failed for %d",
        done, missing, failed,
    )  # fmt: skip
    if not done:
        raise NothingDoneError(
            f"no utterance of {length_rspecifier} has the posteriors that it needs"
        )
