#!/usr/bin/env bash
# Trains an nnet3 TDNN, and prints its frame accuracy on the cv set.
#
#   run.sh [--name value]... [TRAIN_FEATS TRAIN_ALI CV_FEATS CV_ALI]
#
# The arguments are Kaldi tables, such as scp:feats.scp or "ark:ali-to-pdf final.mdl ark:ali ark:- |";
# alignments hold pdf-ids. Without them the synthetic corpus is used. The options, with defaults:

dir=exp/nnet3
hidden_dim=128
epochs=12
initial_rate=0.002   # the learning rate falls geometrically from this to the final one
final_rate=0.0002
minibatch_size=64    # examples, of eight labelled frames each
use_gpu=optional
seed=0
. "$(dirname "$0")/../common/setup.sh"

context=6
top=input

component() {  # name, type and settings, [input]
  echo "component name=$1 type=$2"
  echo "component-node name=$1 component=$1 input=${3-$top}"
  top=$1
}

tdnn_layer() {  # name, input dimension, frame offsets...
  local offset spliced=
  for offset in "${@:3}"; do spliced+="${spliced:+, }Offset($top, $offset)"; done
  component "$1.affine" "NaturalGradientAffineComponent max-change=0.75 \
    input-dim=$(($2 * ($# - 2))) output-dim=$hidden_dim" "Append($spliced)"
  component "$1.relu" "RectifiedLinearComponent dim=$hidden_dim self-repair-scale=1e-05"
  component "$1.batchnorm" "BatchNormComponent dim=$hidden_dim"
}

config() {
  echo "input-node name=input dim=$feat_dim"
  component normalise "BatchNormComponent dim=$feat_dim"
  tdnn_layer tdnn1 "$feat_dim" -2 -1 0 1 2
  tdnn_layer tdnn2 "$hidden_dim" -1 0 1
  tdnn_layer tdnn3 "$hidden_dim" -3 0 3
  component output.affine "NaturalGradientAffineComponent max-change=1.5 \
    input-dim=$hidden_dim output-dim=$num_pdfs param-stddev=0 bias-stddev=0"
  component output.log-softmax "LogSoftmaxComponent dim=$num_pdfs"
  echo "output-node name=output input=$top objective=linear"
}

make_examples() {  # set
  ali-to-post "ark:$data/$1.ali" "ark:$data/$1.post" &&
    nnet3-get-egs --num-pdfs="$num_pdfs" --num-frames=8 --left-context=$context \
      --right-context=$context "scp:$data/$1.scp" "ark:$data/$1.post" "ark:$data/$1.egs"
}

minibatches() {  # set, seed
  nnet3-shuffle-egs --buffer-size=50000 --srand="$2" "ark:$data/$1.egs" ark:- |
    nnet3-merge-egs --minibatch-size="1:$minibatch_size" ark:- ark:-
}

train_epoch() {  # epoch, learning rate
  minibatches train $((seed + $1)) |
    nnet3-train --use-gpu="$use_gpu" --srand=$((seed + $1)) \
      <(nnet3-copy --learning-rate="$2" "$dir/$(($1 - 1)).raw" -) ark:- "$dir/$1.raw"
}

score() {
  nnet3-compute --use-gpu="$use_gpu" "$dir/final.raw" "scp:$data/cv.scp" ark:- | accuracy ark:-
}

config > "$dir/nnet.config"
logged "$dir/log/init.log" nnet3-init --srand="$seed" "$dir/nnet.config" "$dir/0.raw"
for set in train cv; do logged "$dir/log/$set.egs.log" make_examples "$set"; done
logged "$dir/log/cv.merge.log" minibatches cv 0 > "$data/cv.merged.egs"

for epoch in $(seq "$epochs"); do
  rate=$(calc "$initial_rate * ($final_rate / $initial_rate) ^ (($epoch - 1) / ($epochs - 1 + 1e-9))")
  logged "$dir/log/$epoch.train.log" train_epoch "$epoch" "$rate"
  logged "$dir/log/$epoch.cv.log" nnet3-compute-prob "$dir/$epoch.raw" "ark:$data/cv.merged.egs"
  objective=$(sed -n "s/.*Overall log-likelihood for 'output' is \([^ ]*\) .*/\1/p" "$dir/log/$epoch.cv.log")
  printf 'tdnn epoch %2d  rate %-11s cv log-likelihood %s\n' "$epoch" "$rate" "$objective"
done

mapfile -t last < <(seq "$epochs" | tail -n $(((epochs + 3) / 4)) | while read -r n; do echo "$dir/$n.raw"; done)
logged "$dir/log/average.log" nnet3-average "${last[@]}" "$dir/final.raw"
result=$(logged "$dir/log/forward.log" score)
echo "tdnn cv frame accuracy: $result%"
