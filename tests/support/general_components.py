"""Cases for the components that are not element-wise or affine; see `components`."""

_CONVOLUTION = "num-filters-in=2 num-filters-out=3 height-in=5"
_IMAGE = "input-x-dim=3 input-y-dim=5 input-z-dim=2"
_LINKS = [
    "NaturalGradientAffineComponent input-dim=3 output-dim=5",
    "TanhComponent dim=5",
    "BatchNormComponent dim=5",
    "LinearComponent input-dim=5 output-dim=2",
]


def _composite(links):
    listed = " ".join(f"component{n}='type={link}'" for n, link in enumerate(links, 1))
    return f"CompositeComponent num-components={len(links)} {listed}"


CASES = [
    "TdnnComponent input-dim=4 output-dim=3 time-offsets=-1,0,2 bias-mean=1 alpha-out=2",
    "TdnnComponent t=0:9:3 input-dim=2 output-dim=5 time-offsets=-1,0 use-bias=false "
    "orthonormal-constraint=-1 rank-in=1",
    "TdnnComponent t=1:2:1 input-dim=3 output-dim=2 time-offsets=0 use-natural-gradient=false",
    "LstmNonlinearityComponent cell-dim=4 self-repair-scale=0",
    "LstmNonlinearityComponent cell-dim=4 use-dropout=true self-repair-scale=0.05",
    "BackpropTruncationComponent t=-4:9:1 dim=5 scale=0.8 clipping-threshold=2 "
    "zeroing-threshold=1.5 zeroing-interval=4 recurrence-interval=2",
    "BackpropTruncationComponent t=3:4:1 dim=2 clipping-threshold=0 zeroing-threshold=0",
    "GruNonlinearityComponent cell-dim=4 self-repair-threshold=0.5 self-repair-scale=0.05",
    "GruNonlinearityComponent cell-dim=5 recurrent-dim=2 rank-out=2 self-repair-scale=0",
    "OutputGruNonlinearityComponent cell-dim=3 self-repair-scale=0 rank=1",
    "OutputGruNonlinearityComponent cell-dim=11 self-repair-threshold=0.4 self-repair-scale=0.05",
    "StatisticsExtractionComponent input-dim=3",
    "StatisticsExtractionComponent t=-6:12:6 input-dim=2 input-period=2 output-period=6",
    "StatisticsExtractionComponent t=0:12:2 input-dim=2 output-period=2 include-variance=false",
    "StatisticsPoolingComponent t=0:8:2 input-dim=5 input-period=2 left-context=2 right-context=4 "
    "num-log-count-features=2 output-stddevs=true",
    "StatisticsPoolingComponent t=0:1:1 input-dim=4 left-context=0 right-context=6",
    "DropoutMaskComponent output-dim=3 dropout-proportion=0.25 test-mode=true",
    "DropoutMaskComponent output-dim=2 dropout-proportion=0 continuous=true",
    "GeneralDropoutComponent dim=4 dropout-proportion=0 continuous=true",
    "GeneralDropoutComponent t=-2:5:1 dim=6 block-dim=3 time-period=2 test-mode=true "
    "specaugment-max-proportion=0.5 specaugment-max-regions=2",
    "SpecAugmentTimeMaskComponent dim=3 zeroed-proportion=0 time-mask-max-frames=4",
    "RestrictedAttentionComponent num-heads=2 key-dim=2 value-dim=3 num-left-inputs=2 "
    "num-right-inputs=1",
    "RestrictedAttentionComponent t=0:6:3 key-dim=3 value-dim=1 num-left-inputs=0 time-stride=2 "
    "num-right-inputs=2 num-right-inputs-required=1 output-context=false key-scale=0.5",
    f"TimeHeightConvolutionComponent {_CONVOLUTION} height-out=5 height-offsets=-1,0,1 "
    "time-offsets=-1,0,1 required-time-offsets=0 bias-stddev=1 rank-in=3",
    f"TimeHeightConvolutionComponent t=0:9:3 {_CONVOLUTION} height-out=3 height-subsample-out=2 "
    "offsets=0,0;-1,1;0,-1;3,0 max-memory-mb=0.0001 rank-in=2 alpha-out=3",
    "TimeHeightConvolutionComponent t=2:3:1 num-filters-in=2 num-filters-out=2 height-in=3 "
    "height-out=3 offsets=0,0 init-unit=true use-natural-gradient=false",
    f"ConvolutionComponent {_IMAGE} filt-x-dim=2 filt-y-dim=3 filt-x-step=1 filt-y-step=2 "
    "num-filters=2",
    f"ConvolutionComponent {_IMAGE} filt-x-dim=3 filt-y-dim=2 filt-x-step=1 filt-y-step=1 "
    "num-filters=3 input-vectorization-order=yzx",
    f"MaxpoolingComponent {_IMAGE} pool-x-size=2 pool-y-size=3 pool-z-size=1 pool-x-step=1 "
    "pool-y-step=2 pool-z-step=1",
    "ConstantComponent output-dim=4 output-mean=1",
    "DistributeComponent input-dim=6 output-dim=2",
    _composite(_LINKS) + " max-rows-process=6",
    _composite(_LINKS[1:3]),
]
