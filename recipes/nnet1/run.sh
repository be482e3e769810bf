#!/usr/bin/env bash
# Trains an nnet1 DNN and an RNN, and prints their frame accuracy on the cv set.
#
#   run.sh [--name value]... [TRAIN_FEATS TRAIN_ALI CV_FEATS CV_ALI]
#
# The arguments are Kaldi tables, such as scp:feats.scp or "ark:ali-to-pdf final.mdl ark:ali ark:- |";
# alignments hold pdf-ids. Without them the synthetic corpus is used. The options, with defaults:

dir=exp/nnet1
networks="dnn rnn"
splice=5            # frames of context on each side
hidden_layers=2
hidden_dim=256
rnn_dim=128
max_epochs=20
use_gpu=optional
seed=777
. "$(dirname "$0")/../common/setup.sh"

layer() { echo "<$1> <InputDim> $2 <OutputDim> $3 ${4-}"; }
spread() { calc "${3-1} * 3.5 * sqrt(2 / ($1 + $2))"; }  # Glorot's, widened for sigmoids

dnn_prototype() {
  local inputs=$input_dim factor=0.29  # normalised features vary more than sigmoids do
  for _ in $(seq "$hidden_layers"); do
    layer AffineTransform "$inputs" "$hidden_dim" \
      "<BiasMean> -2 <BiasRange> 4 <ParamStddev> $(spread "$inputs" "$hidden_dim" $factor)"
    layer Sigmoid "$hidden_dim" "$hidden_dim"
    inputs=$hidden_dim factor=1
  done
  output_layer "$inputs" 1
}

rnn_prototype() {
  layer RecurrentComponent "$input_dim" "$rnn_dim" "<ParamScale> 0.05 <GradClip> 0 <DiffClip> 1"
  output_layer "$rnn_dim" 0.3
}

output_layer() {
  layer AffineTransform "$1" "$num_pdfs" \
    "<BiasMean> 0 <BiasRange> 0 <ParamStddev> $(spread "$1" "$num_pdfs" "$2") <BiasLearnRateCoef> 0.1"
  layer Softmax "$num_pdfs" "$num_pdfs"
}

make_transform() {  # normalise each frame, then splice
  layer Splice "$feat_dim" "$input_dim" "<BuildVector> -$splice:$splice </BuildVector>" |
    nnet-initialize - - | nnet-concat <(cmvn-to-nnet "$data/cmvn.stats" -) - "$dir/transform.nnet"
}

one_pass() {  # set, log, options, models...: prints the loss
  logged "$2" $trainer --use-gpu="$use_gpu" --feature-transform="$dir/transform.nnet" $3 \
    "scp:$data/$1.scp" "ark:$data/$1.post" "${@:4}"
  awk '/AvgLoss:/ { loss = $4 } END { print loss }' "$2"
}

# An epoch is kept only if the cv loss falls. Once one gains under 1%, every epoch halves the
# learning rate, until one gains under 0.1%.
train() {  # name, learning rate
  local name=$1 rate=$2 best=$dir/$1.nnet logs=$dir/log/$1 halving=false
  local epoch stem loss best_loss gain verdict options
  mkdir -p "$logs"
  rm -f "$logs"/iter*.log
  "${name}_prototype" > "$dir/$name.proto"
  logged "$logs/init.log" nnet-initialize --seed="$seed" "$dir/$name.proto" "$best"
  best_loss=$(one_pass cv "$logs/iter00.initial.log" --cross-validate "$best")
  for epoch in $(seq "$max_epochs"); do
    printf -v stem '%s/iter%02d' "$logs" "$epoch"
    options=--learn-rate=$rate
    [ "$name" != dnn ] || options+=" --randomizer-seed=$((seed + epoch))"
    one_pass train "$stem.tr.log" "$options" "$best" "$best.new" > /dev/null
    loss=$(one_pass cv "$stem.cv.log" --cross-validate "$best.new")
    gain=$(calc "1 - $loss / $best_loss")
    if holds "$gain > 0"; then
      mv "$best.new" "$best"; best_loss=$loss verdict=kept
    else
      rm "$best.new"; verdict=rejected
    fi
    printf '%s epoch %2d  rate %-11s cv loss %-9s %s\n' "$name" "$epoch" "$rate" "$loss" "$verdict"
    if $halving && holds "$gain < 0.001"; then break; fi
    if holds "$gain < 0.01"; then halving=true; fi
    if $halving; then rate=$(calc "$rate / 2"); fi
  done
}

score() {
  nnet-forward --use-gpu="$use_gpu" --feature-transform="$dir/transform.nnet" \
    "$dir/$1.nnet" "scp:$data/cv.scp" ark:- |
    "$python" "$recipes/common/frame_accuracy.py" ark:- "ark:$data/cv.ali"
}

copy_data
input_dim=$((feat_dim * (2 * splice + 1)))
logged "$dir/log/transform.log" make_transform
for set in train cv; do
  logged "$dir/log/$set.post.log" ali-to-post "ark:$data/$set.ali" "ark:$data/$set.post"
done

for name in $networks; do
  case $name in
    dnn) trainer=nnet-train-frmshuff rate=0.008 ;;
    rnn) trainer="nnet-train-multistream-perutt --num-streams=4 --momentum=0.9" rate=0.0001 ;;
    *) die "unknown network $name; there are dnn and rnn" ;;
  esac
  train "$name" "$rate"
  result=$(logged "$dir/log/$name/forward.log" score "$name")
  draw_curves "$dir/log/$name" "$dir/$name.learning-curve.svg"
  echo "$name cv frame accuracy: $result%"
done
