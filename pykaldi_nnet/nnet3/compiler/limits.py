"""How large a request may be. Each limit turns a hang or a full memory into a refusal."""

MAX_ROWS = 2**25
"""Rows of all nodes together in one request, and links between one component's rows."""

MAX_STEPS = 2**19
"""Steps in one computation. A recurrence takes a few for every frame."""

MAX_TURNS_WITHOUT_INPUT = 500
"""How many more turns a recurrence may take than a sequence has input rows."""

MAX_CONTEXT_WINDOW = 2**14
"""The longest input that is tried in the search for a network's context."""

MAX_SEGMENTS = 512
"""Chunks that are compiled in the search for a loop."""
