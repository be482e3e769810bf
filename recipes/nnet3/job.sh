#!/usr/bin/env bash
# The parts of run.sh that go through its launcher, and so may run on other machines.
#
#   job.sh STEP DIR ARGUMENT...
. "$(dirname "$0")/../common/tools.sh"
step=$1 dir=$2
data=$dir/data egs=$dir/egs
shift 2

cut_up() {  # set, context, number of pdfs
  ali-to-post "ark:$data/$1.ali" ark:- |
    nnet3-get-egs --num-pdfs="$3" --num-frames=8 --left-context="$2" --right-context="$2" \
      "scp:$data/$1.scp" ark:- ark:-
}
merge() { nnet3-merge-egs --minibatch-size="1:$1" ark:- "ark:$2"; }

examples() {  # number of archives, context, number of pdfs
  local number file archives=()
  for file in "$data"/{train,cv}.{ali,ark,scp}; do await "$file"; done
  for number in $(seq "$1"); do archives+=("$egs/egs.$number.ark"); done
  cut_up train "$2" "$3" | nnet3-copy-egs ark:- "${archives[@]/#/ark:}"
  cut_up cv "$2" "$3" | merge 64 "$egs/valid_diagnostic.egs"
  cat "${archives[@]}" | nnet3-subset-egs --n=5000 ark:- "ark:$egs/subset.egs"
  merge 64 "$egs/combine.egs" < "$egs/subset.egs"
  nnet3-subset-egs --n=1000 "ark:$egs/subset.egs" ark:- | merge 64 "$egs/train_diagnostic.egs"
}

train() {  # iteration, job, archives before job 1's, rate, minibatch size, seed, trainer options...
  local archive=$egs/egs.$(($3 + $2)).ark
  await "$dir/$1.raw"
  await "$archive"
  nnet3-shuffle-egs --buffer-size=50000 --srand="$6" "ark:$archive" ark:- | merge "$5" - |
    nnet3-train --srand="$6" "${@:7}" <(nnet3-copy --learning-rate="$4" "$dir/$1.raw" -) ark:- \
      "$dir/$(($1 + 1)).$2.raw"
}

diagnose() {  # iteration, train or valid
  await "$dir/$1.raw"
  await "$egs/$2_diagnostic.egs"
  nnet3-compute-prob "$dir/$1.raw" "ark:$egs/$2_diagnostic.egs"
}

combine() {  # --use-gpu, oldest iteration, newest iteration
  local iteration models=()
  for iteration in $(seq "$3" -1 "$2"); do
    await "$dir/$iteration.raw"
    models+=("$dir/$iteration.raw")
  done
  nnet3-combine "$1" "${models[@]}" "ark:$egs/combine.egs" "$dir/combined.raw"
}

priors() {  # --use-gpu
  await "$dir/final.raw"
  nnet3-compute-from-egs "$1" --apply-exp "$dir/final.raw" "ark:$egs/combine.egs" ark:- |
    "$python" "$recipes/common/average_posterior.py" ark:- "$dir/priors.vec"
}

score() {  # --use-gpu
  local accuracy
  await "$dir/final.raw"
  accuracy=$(nnet3-compute "$1" "$dir/final.raw" "scp:$data/cv.scp" ark:- |
    "$python" "$recipes/common/frame_accuracy.py" ark:- "ark:$data/cv.ali")
  echo "The frame accuracy is $accuracy %"
}

case $step in
  examples | train | diagnose | combine | priors | score) "$step" "$@" ;;
  *) die "unknown step $step" ;;
esac
