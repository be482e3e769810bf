"""Why an output cannot be computed: which node lacks which frames."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.compiler.computability import Computability
from pykaldi_nnet.nnet3.compiler.keys import NO_KEYS, union
from pykaldi_nnet.nnet3.compiler.terms import Link, defined, route
from pykaldi_nnet.nnet3.descriptors import Forwarding, Term, children
from pykaldi_nnet.nnet3.indexes import Keys, N, T, X, unpack
from pykaldi_nnet.nnet3.network import ComponentInput, DescriptorNode, InputNode, Nnet

_MAX_SHOWN = 4


class UncomputableError(NnetError):
    """The request does not supply what its outputs need."""


def _runs(values: Keys) -> str:
    values = union([values])
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1)[:_MAX_SHOWN] + 1)
    texts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    if len(runs) > _MAX_SHOWN:
        texts[-1] = f"... {values[-1]}"
    return ", ".join(texts)


def describe_rows(keys: Keys) -> str:
    """As in `frames -2 to 0, 9 (n = 1 to 3)`."""
    indexes = unpack(keys).astype(np.int64)
    others = [(name, indexes[:, axis]) for name, axis in [("n", N), ("x", X)]]
    where = "; ".join(f"{name} = {_runs(values)}" for name, values in others if values.any())
    plural = "s" if np.ptp(indexes[:, T]) else ""
    return f"frame{plural} {_runs(indexes[:, T])}" + (f" ({where})" if where else "")


def config_name(nnet: Nnet, node: int) -> str:
    """The name on the config line that made the node."""
    return nnet.nodes[node + isinstance(nnet.nodes[node], ComponentInput)].name


def _lacking_in_term(known: Computability, term: Term, keys: Keys) -> Iterator[Link]:
    keys = keys[~defined(term, keys, known.available)]
    if not len(keys):
        return
    if isinstance(term, Forwarding):
        yield from route(term, np.arange(len(keys)), keys)
    else:
        for child in children(term):
            yield from _lacking_in_term(known, child, keys)


def _lacking(known: Computability, number: int, keys: Keys) -> list[tuple[int, Keys]]:
    """The rows for want of which these rows of the node cannot be computed."""
    node = known.nnet.nodes[number]
    if number in known.wiring.same_rows:
        return [(known.wiring.same_rows[number], keys)]
    if isinstance(node, InputNode):
        return []
    if isinstance(node, DescriptorNode):
        found = (_lacking_in_term(known, part, keys) for part in node.descriptor.parts)
        return [(link.node, link.keys) for links in found for link in links if len(link.keys)]
    reach = known.wiring.reach(number, keys)
    needed = reach.keys[reach.required] if reach.required.any() else reach.keys
    needed = needed[~known.available(number - 1, needed)]
    return [(number - 1, needed)] if len(needed) else []


def uncomputable(known: Computability, output: int, keys: Keys) -> NnetError:
    """The refusal of these rows of an output."""
    nnet, causes = known.nnet, []
    readers: dict[int, int] = {}

    def follow(node: int, keys: Keys) -> list[tuple[int, Keys]]:
        lacking = _lacking(known, node, keys)
        readers.update({source: node for source, _ in lacking})
        if not lacking and not isinstance(nnet.nodes[node], InputNode):
            causes.append(f"{config_name(nnet, node)} has no output at {describe_rows(keys)}")
        return lacking

    walk = known.wiring.epochs.walk_back({output: keys}, follow, {}, known.max_turns)
    for epoch, rows, endless in walk:
        node = min(epoch.nodes)
        if endless:
            causes.append(
                f"the recurrence through {config_name(nnet, node)} has no first frame; "
                "put IfDefined around its delayed input"
            )
            break
        if isinstance(nnet.nodes[node], InputNode):
            supplied = known.supplied.get(node, NO_KEYS)
            causes.append(
                f"{nnet.nodes[node].name} lacks {describe_rows(rows[node])}, "
                f"read by {config_name(nnet, readers[node])} (the request supplies "
                f"{describe_rows(supplied) if len(supplied) else 'none'})"
            )
    cause = "; ".join(causes[:_MAX_SHOWN]) or "it depends on a row that depends on itself"
    return UncomputableError(
        f"cannot compute {nnet.nodes[output].name} at {describe_rows(keys)}: {cause}"
    )
