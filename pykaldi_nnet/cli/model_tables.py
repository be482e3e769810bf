"""How the info tools show a model's summary: as JSON, or as a table on a terminal."""

import json
from collections.abc import Iterator

from pykaldi_nnet.cli.terminal import Cell, Noted, print_table
from pykaldi_nnet.export.summary import ComponentSummary, Nnet1Summary, Nnet3Summary, NodeSummary
from pykaldi_nnet.export.text import counted

_FOOTNOTE = "RMS is of the parameters. For all details, add `| cat` or --json."


def _parameter_cells(component: ComponentSummary) -> list[Cell]:
    count, statistics = component["num_parameters"], component["statistics"]
    rms = f"{statistics['rms']:.3g}" if statistics else ""
    return [f"{count:,}" if count else "", rms if component["finite"] else "NaN/inf"]


def _nnet1_rows(summary: Nnet1Summary, prefix: str = "") -> Iterator[list[Cell]]:
    """Component 2 of the first network inside component 3 is numbered 3.1.2."""
    for number, component in enumerate(summary["components"], 1):
        dims = str(component["input_dim"]), str(component["output_dim"])
        kind = "  " * (prefix.count(".") // 2) + component["type"]
        note = "" if component["shapes"] or component["networks"] else component["info"]
        yield [f"{prefix}{number}", Noted(kind, note), *dims, *_parameter_cells(component)]
        for branch, nested in enumerate(component["networks"], 1):
            yield from _nnet1_rows(nested, f"{prefix}{number}.{branch}.")


def _reading(node: NodeSummary, above: str) -> str:
    """Nothing, if the node simply reads the one above it."""
    if (first := node["dim_offset"]) is not None:
        return f"columns {first} to {first + node['dim'] - 1} of {node['reads'][0]}"
    return "" if node["descriptor"] in (None, above) else f"reads {node['descriptor']}"


def _nnet3_rows(summary: Nnet3Summary) -> Iterator[list[Cell]]:
    components = {component["name"]: component for component in summary["components"]}
    unused, above = dict(components), ""

    def row(name: str, kind: str, note: str, dim: int, component: str | None) -> list[Cell]:
        if component is None:
            return [name, Noted(kind, note), str(dim), "", ""]
        kind = components[component]["type"].removesuffix("Component")
        return [name, Noted(kind, note), str(dim), *_parameter_cells(components[component])]

    for node in summary["nodes"]:
        yield row(node["name"], node["kind"], _reading(node, above), node["dim"], node["component"])
        above = node["name"]
        unused.pop(node["component"] or "", None)
    for name, component in unused.items():
        yield row(name, "", "no node uses this component", component["output_dim"], name)


def _nnet3_facts(summary: Nnet3Summary) -> Iterator[str]:
    if (left := summary["left_context"]) is not None:
        yield f"Context: {left} left, {summary['right_context']} right"
    yield f"Modulus: {summary['modulus']}"
    if acoustic := summary["acoustic_model"]:
        yield f"Pdfs: {acoustic['num_pdfs']}"
        priors, missing = acoustic["priors"], "NaN/inf" if acoustic["num_priors"] else "none"
        yield "Priors: " + (f"{priors['min']:.3g} to {priors['max']:.3g}" if priors else missing)


def print_summary(summary: Nnet1Summary | Nnet3Summary, as_json: bool) -> None:
    count, size = len(summary["components"]), summary["num_parameters"]
    title = f"{counted(count, 'component')}, {counted(size, 'parameter')}"
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
        return
    if summary["format"] == "nnet1":
        labels, dims, facts, rows = ["#", "Component"], ["In", "Out"], "", _nnet1_rows(summary)
    else:
        labels, dims, rows = ["Node", "Type"], ["Dim"], _nnet3_rows(summary)
        facts = "   ".join(_nnet3_facts(summary))
    print_table(Noted(title, facts), labels, [*dims, "Params", "RMS"], rows, _FOOTNOTE)
