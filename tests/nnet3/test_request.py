from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.files import read_object, write_object
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.request import REQUEST, ComputationRequest, IoSpecification

FEATURES = IoSpecification.of_frames("input", -130, 4, sequences=2)
OUTPUT = IoSpecification("output", make_indexes([0, 1], [[0], [300]], [0, -2]), has_deriv=True)
SCATTERED = IoSpecification("ivector", make_indexes(np.arange(70), np.arange(3)[:, None]))
EMPTY = IoSpecification.of_frames("none", 0, 0)
EXAMPLE = ComputationRequest([FEATURES, SCATTERED, EMPTY], [OUTPUT], need_model_derivative=True)


def test_printed_and_stored_forms_are_kaldis(kaldi):
    write_object("ours.binary", REQUEST, EXAMPLE)
    write_object("ours.text", REQUEST, EXAMPLE, binary=False)
    assert kaldi("compile-probe copy ours.binary kaldi.text kaldi.binary").out == str(EXAMPLE)
    for form in "text", "binary":
        assert Path(f"ours.{form}").read_bytes() == Path(f"kaldi.{form}").read_bytes()
        assert read_object(f"kaldi.{form}", REQUEST) == EXAMPLE


@pytest.mark.parametrize("binary", [False, True])
def test_a_file_cut_anywhere_is_refused(binary):
    write_object("whole", REQUEST, ComputationRequest([EMPTY], [OUTPUT]), binary=binary)
    data = Path("whole").read_bytes().rstrip()
    for size in range(len(data)):
        Path("cut").write_bytes(data[:size])
        with pytest.raises(NnetError, match="cut"):
            read_object("cut", REQUEST)


def test_requests_compare_and_hash_by_content():
    twin = replace(EXAMPLE, outputs=[replace(OUTPUT, indexes=OUTPUT.indexes.astype(np.int64))])
    others = [
        replace(EXAMPLE, need_model_derivative=False),
        replace(EXAMPLE, store_component_stats=True),
        replace(EXAMPLE, inputs=EXAMPLE.inputs[::-1]),
        replace(EXAMPLE, outputs=[replace(OUTPUT, name="other")]),
        replace(EXAMPLE, outputs=[replace(OUTPUT, has_deriv=False)]),
        replace(EXAMPLE, outputs=[replace(OUTPUT, indexes=OUTPUT.indexes[::-1])]),
    ]
    assert twin == EXAMPLE and EXAMPLE not in others
    assert len({EXAMPLE, twin, *others}) == 1 + len(others)


def test_derivatives_need_an_output_that_supplies_one():
    plain, wanting = replace(OUTPUT, has_deriv=False), replace(FEATURES, has_deriv=True)
    assert EXAMPLE.need_derivatives()
    assert ComputationRequest([wanting], [plain, OUTPUT]).need_derivatives()
    assert not ComputationRequest([FEATURES], [OUTPUT]).need_derivatives()
    for request in replace(EXAMPLE, outputs=[plain]), ComputationRequest([wanting], [plain]):
        with pytest.raises(NnetError, match="no output supplies"):
            request.need_derivatives()


def test_inputs_and_outputs_are_found_by_name():
    assert [EXAMPLE.index_for_input(name) for name in ("ivector", "output")] == [1, -1]
    assert [EXAMPLE.index_for_output(name) for name in ("output", "input")] == [0, -1]
    doubled = ComputationRequest([FEATURES] * 2, [OUTPUT] * 2)
    with pytest.raises(NnetError, match="2 inputs named input"):
        doubled.index_for_input("input")
    with pytest.raises(NnetError, match="2 outputs named output"):
        doubled.index_for_output("output")
