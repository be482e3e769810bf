"""What the comparison of every component with Kaldi cannot see: masks, large sizes, refusals."""

import re

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix import windows
from pykaldi_nnet.matrix.device import seeded, to_host
from pykaldi_nnet.matrix.row_lists import RowRanges
from pykaldi_nnet.nnet3.component import COMPONENT, Call
from pykaldi_nnet.nnet3.indexes import make_indexes
from tests.support.components import Bench, make_component
from tests.support.data import randn, relative_error

FILTERS = "TimeHeightConvolutionComponent num-filters-in=3 num-filters-out=4 height-in=6"


def mask_of(case, device, frames=1, sequences=2000):
    """What becomes of ones, by frame and sequence. The derivative must be masked alike."""
    component, xp = make_component(case), device.xp
    rows = make_indexes(np.arange(sequences), np.arange(frames)[:, None])
    call = Call(component.precompute(rows, rows, True), seeded(1, xp), seeded(2))
    y, dx = xp.ones((2, len(rows), component.output_dim), "float32")
    component.forward(y, y, call)
    if call.memo is not None:
        component.backward(None, None, dx, dx, None, call)
        assert (to_host(dx) == to_host(y)).all()
    return to_host(y).reshape(frames, sequences, -1)


def test_dropout_masks(device):
    mask = mask_of("DropoutMaskComponent output-dim=3 dropout-proportion=0.4", device)[0]
    assert mask.mean(axis=0) == pytest.approx([0.6] * 3, abs=0.04)
    assert mask[:, :2].any(axis=1).all() and set(mask.ravel()) == {0, 1}


@pytest.mark.parametrize("kind", ["DropoutMaskComponent output-dim", "GeneralDropoutComponent dim"])
def test_continuous_masks(device, kind):
    mask = mask_of(f"{kind}=4 dropout-proportion=0.25 continuous=true", device)
    assert [mask.min(), mask.mean(), mask.max()] == pytest.approx([0.5, 1, 1.5], abs=0.02)


def test_general_dropout_shares_its_mask(device):
    case = "GeneralDropoutComponent dim=8 block-dim=4 time-period=2 dropout-proportion=0.2"
    mask = mask_of(case, device, frames=4)
    assert set(mask.ravel()) == {0, 1.25} and mask.mean() == pytest.approx(1, abs=0.02)
    assert (mask[..., :4] == mask[..., 4:]).all() and (mask[0::2] == mask[1::2]).all()
    assert (mask[0] != mask[2]).any()


@pytest.mark.parametrize("regions", [1, 2])
def test_frequency_bands(device, regions):
    settings = f"specaugment-max-proportion=0.25 specaugment-max-regions={regions}"
    mask = mask_of(f"GeneralDropoutComponent dim=40 {settings}", device)[0]
    assert set((mask == 0).sum(axis=1)) == set(range(11))
    assert (mask > np.roll(mask, 1, axis=1)).sum(axis=1).max() == regions
    assert mask.mean(axis=0) == pytest.approx(np.full(40, 0.875), abs=0.03)


def test_time_masks(device):
    case = "SpecAugmentTimeMaskComponent dim=2 zeroed-proportion=0.2 time-mask-max-frames=10"
    mask = mask_of(case, device, frames=1000, sequences=50)
    assert (mask[..., 0] == mask[..., 1]).all()
    assert (mask == 0).mean() == pytest.approx(5.5 / (5.5 + 20), abs=0.02)
    runs = re.findall("0+", " ".join("".join(f"{v:.0f}" for v in row) for row in mask[..., 0].T))
    assert set(map(len, runs)) == set(range(1, 11))
    assert mask_of(case, device, frames=1, sequences=500).mean() == pytest.approx(0.2, abs=0.06)


def test_blocks_and_two_threads_change_nothing(monkeypatch):
    case = (
        f"{FILTERS} t=0:80:2 height-out=3 height-subsample-out=2 rank-in=2 "
        "offsets=-1,0;0,-1;0,1;2,0"
    )
    whole, split = Bench(case), Bench(case)
    wanted = [*whole.run(*whole.data(0)), *whole.delta.parameters()]
    for module, name, value in [
        (windows, "_TWO_THREADS_FROM", 1),
        (windows, "_PATCH_ELEMENTS", 1),
        (windows, "_LEAST_PATCHES", 20),
        (windows, "blas_threads", lambda: 2),
    ]:
        monkeypatch.setattr(module, name, value)
    got = [*split.run(*split.data(0)), *split.delta.parameters()]
    assert max(map(relative_error, got, wanted)) < 1e-4


@pytest.mark.parametrize(
    "ranges",
    [[(0, 1), (1, 2)], [(2, 9), (0, 9)], [(3, 4), (1, 2)], [(0, 2), (1, 4), (8, 9), (6, 9)]],
)
def test_row_ranges(device, ranges):
    matrix = randn(0, 9, 3)
    wanted = np.array([matrix[start:stop].sum(axis=0) for start, stop in ranges])
    assert relative_error(RowRanges(np.array(ranges)).sums(device.put(matrix)), wanted) < 1e-6


def test_old_tokens():
    tdnn = COMPONENT.read(
        Reader.of(
            "<TdnnComponent> <LearningRate> 0.1 <TimeOffsets> [ 0 ] <LinearParams> [ 1 2 ] "
            "<BiasParams> [ ] <OrthonormalConstraint> 0 <UseNaturalGradient> T "
            "<NumSamplesHistory> 2000 <Alpha> 3 <RankInOut> 1 1 </TdnnComponent>"
        )
    )
    assert "alpha-in=3, alpha-out=3" in tdnn.info()
    truncation = COMPONENT.read(
        Reader.of(
            "<BackpropTruncationComponent> <Dim> 2 <ClippingThreshold> 30 <ZeroingThreshold> 15 "
            "<ZeroingInterval> 20 <RecurrenceInterval> 1 <NumElementsClipped> 1 "
            "<NumElementsZeroed> 0 <NumElementsProcessed> 4 <NumZeroingBoundaries> 0 "
            "</BackpropTruncationComponent>"
        )
    )
    assert "scale=1," in truncation.info() and "clipped-proportion=0.25" in truncation.info()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("TdnnComponent input-dim=2 output-dim=2 time-offsets=1,1", "must be distinct"),
        ("TdnnComponent input-dim=2 time-offsets=1", "output-dim= must be given"),
        ("TdnnComponent input-dim=2 output-dim=2 time-offsets=2000000000", "exceeds the limit"),
        ("LstmNonlinearityComponent", "cell-dim= is missing"),
        ("GruNonlinearityComponent cell-dim=2 recurrent-dim=3", "from 1 to cell-dim"),
        ("StatisticsExtractionComponent input-dim=2 input-period=2", "does not divide"),
        (
            "StatisticsPoolingComponent input-dim=4 left-context=1 right-context=0 "
            "output-stddevs=true",
            "input-dim is odd",
        ),
        (
            "RestrictedAttentionComponent key-dim=2 value-dim=2 num-left-inputs=0 "
            "num-right-inputs=0",
            "or both 0",
        ),
        (f"{FILTERS} height-out=6 offsets=0,0;1", "takes pairs"),
        (f"{FILTERS} height-out=6 offsets=0,0;0,6", "0,6 never falls inside"),
        (f"{FILTERS} height-out=7 offsets=0,0", "output height 6 has no input"),
        (f"{FILTERS} height-out=6 offsets=0,0 required-time-offsets=1", "some of the time offsets"),
        (f"{FILTERS} height-out=6 offsets=0,0 init-unit=true", "as many filters"),
        ("CompositeComponent num-components=1 component1='type=CompositeComponent'", "another"),
        (
            "CompositeComponent num-components=2 component1='type=TanhComponent dim=2' "
            "component2='type=TanhComponent dim=3'",
            "gives 2 dimensions, but the next takes 3",
        ),
    ],
)
def test_bad_settings_are_named(case, message):
    with pytest.raises(NnetError, match=message):
        make_component(case)
