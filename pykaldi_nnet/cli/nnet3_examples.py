"""What the tools that write nnet3 examples share."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Annotated

import numpy as np

from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.egs.records import Record, RecordWriter
from pykaldi_nnet.nnet3.egs.sampling import dealt

Seed = Annotated[int, "Seed for the random choices"]


def write_examples(
    batches: Iterable[list[Record]], *wspecifiers: str, rng: "np.random.Generator | None" = None
) -> None:
    """Write to the tables in turn, or at random with `rng`."""
    count = 0
    with ExitStack() as stack, progress("Writing", "examples") as advance:
        writers = [stack.enter_context(RecordWriter(name)) for name in wspecifiers]
        for records in batches:
            for writer, share in zip(
                writers, dealt(records, len(writers), count, rng), strict=True
            ):
                writer.extend(share)
            count += len(records)
            advance(len(records))
    if not count:
        raise NothingDoneError("there were no examples to write")
    log.info("Wrote %d examples", count)
