"""How large a request may be. Each limit turns a hang or a full memory into a refusal."""

from pykaldi_nnet.errors import NnetError

MAX_ROWS = 2**25
"""Rows of all nodes together in one request, and links between one component's rows."""

MAX_STEPS = 2**19
"""Steps in one computation. A recurrence takes a few for every frame."""

MAX_TABLE_ROWS = 2**27
"""Rows of all index tables. Backward through a recurrence, they grow as the frames squared."""

MAX_RECURRENT_FRAMES = 2**16
"""Frames of input to a recurrent network, which the compiler must walk through one by one."""

MAX_TURNS_WITHOUT_INPUT = 500
"""How many more turns a recurrence may take than a sequence has input rows."""

MAX_CONTEXT_WINDOW = 10240
"""The longest input that is tried in the search for a network's context."""

MAX_SEGMENTS = 512
"""Chunks that are compiled in the search for a loop."""


def too_large(limit: int, what: str) -> NnetError:
    return NnetError(
        f"the request needs more than {limit} {what}; ask for fewer frames or sequences at a time"
    )
