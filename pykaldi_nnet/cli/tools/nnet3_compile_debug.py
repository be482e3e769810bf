import sys
from dataclasses import replace
from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.files import label, open_output, read_object, write_object
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions, compiled, trial_report
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.model_files import read_model, read_nnet
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.request import REQUEST


@tool
def nnet3_compile_debug(
    nnet_in: str,
    computation_out: str = "",
    *,
    request: Annotated[str, "Read the request from this file, rather than build one"] = "",
    building: RequestOptions,
    optimization: OptimizeOptions,
    show_passes: Annotated[bool, "Print a line on what each pass of the optimiser changed"] = False,
    write_request: Annotated[str, "Write the request (of a loop, the first) to this file"] = "",
    html: Annotated[
        str, "Write a page with the network, the commands and the memory they use"
    ] = "",
    run: Annotated[bool, "Run on random input, and check any derivatives by differences"] = False,
    srand: Annotated[int, "Seed for the input of --run"] = 0,
    binary: Binary = True,
) -> None:
    """Compile a request for a network; print the request, the computation and what it costs."""
    require(
        not request or building == RequestOptions(),
        "--request cannot be combined with the options that build a request",
    )
    nnet = read_model(nnet_in) if run else read_nnet(nnet_in)
    if not optimization.optimize:
        optimization = replace(optimization, memory_compression_level=0)
    result = compiled(nnet, read_object(request, REQUEST) if request else building, optimization)
    # With a file going to standard output, the report keeps out of its way.
    report = sys.stderr if "-" in (computation_out, write_request, html) else sys.stdout
    print(result.describe(nnet, show_passes), end="", file=report, flush=True)
    if write_request:
        write_object(write_request, REQUEST, result.requests[0], binary=binary)
    if computation_out:
        write_object(computation_out, COMPUTATION, result.computation, binary=binary)
    if html:
        from pykaldi_nnet.export.pictures.page import computation_page

        with open_output(html) as stream:
            stream.write(computation_page(nnet, result, title=label(nnet_in)))
    for line in trial_report(nnet, result, srand) if run else ():
        print(line, file=report, flush=True)
