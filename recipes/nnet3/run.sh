#!/usr/bin/env bash
# Trains an nnet3 TDNN, and prints its frame accuracy on the cv set. A rerun resumes.
#
#   run.sh [--name value]... [TRAIN_FEATS TRAIN_ALI CV_FEATS CV_ALI]
#
# The arguments are Kaldi tables, such as scp:feats.scp or "ark:ali-to-pdf final.mdl ark:ali ark:- |";
# alignments hold pdf-ids. Without them the synthetic corpus is used. The options, with defaults:

dir=exp/nnet3
hidden_dim=128
epochs=12
initial_rate=0.002     # the learning rate falls geometrically from this to the final one,
final_rate=0.0002      # and each job uses it times the number of jobs
minibatch_size=64      # examples, of eight labelled frames each
num_jobs=1             # train side by side; their models are averaged after each iteration
frames_per_job=400000  # the most in one iteration
cmd=local              # or slurm, "slurm --partition gpu --time 1:00:00", "utils/queue.pl --mem 2G"
use_gpu=optional       # yes and wait ask the launcher for a GPU
seed=0
. "$(dirname "$0")/../common/setup.sh"

counts="hidden_dim epochs minibatch_size num_jobs frames_per_job"
expect() {  # pattern, what it stands for, options...
  local name
  for name in "${@:3}"; do
    [[ ${!name} =~ ^($1)$ ]] || die "--${name//_/-} must be $2, not '${!name}'"
  done
}
expect '[1-9][0-9]*' "a whole number from 1 up" $counts
expect '(0*[1-9][0-9]*\.?[0-9]*|0*\.0*[1-9][0-9]*)([eE][-+]?[0-9]+)?' \
  "a positive number" initial_rate final_rate
expect '0|-?[1-9][0-9]*' "a whole number" seed
expect 'yes|no|optional|wait' "yes, no, optional or wait" use_gpu
. "$recipes/common/launch.sh"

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

step() {  # launcher options, log, step of job.sh, its arguments...
  launch "$1" "$2" "$recipes/nnet3/job.sh" "$3" "$dir" "${@:4}"
}

logged_value() {  # log, the words before " is <value> "
  await "$dir/log/$1" "$2 is "
  sed -n "s/.*$2 is \([^ ]*\) .*/\1/p" "$dir/log/$1" | tail -n1
}

keep() {  # model, its final name: a model under that name is whole, even after a power cut
  sync "$dir/$1"
  mv "$dir/$1" "$dir/$2"
}

finished_iterations() {
  local file name newest=0
  for file in "$dir"/*.raw; do
    name=${file##*/} && name=${name%.raw}
    if [[ $name =~ ^[1-9][0-9]*$ && -s $file ]] && ((name > newest)); then newest=$name; fi
  done
  echo $newest
}

settings() {  # all that decides the model
  local name
  for name in $counts initial_rate final_rate seed; do echo "--${name//_/-} ${!name}"; done
  echo "data $(cat "$data"/{train,cv}.{ark,ali} | cksum)"
  echo "network $(config | cksum)"
}

set_aside() {  # the results of a run with other settings
  local number=1 file
  while [ -e "$dir/old.$number" ]; do number=$((number + 1)); done
  mkdir "$dir/old.$number"
  for file in "$dir"/{settings,[0-9]*.raw,final.raw,priors.vec,nnet.config,learning-curve.svg,log}; do
    [ ! -e "$file" ] || mv "$file" "$dir/old.$number"
  done
  mkdir "$dir/log"
  mv "$dir/old.$number/log/prepare.log" "$dir/log"
  echo "an earlier run had other settings or data; its results are now in $dir/old.$number"
}

claim_folder() {  # afterwards, the models in it belong to these settings
  local now before= finished
  now=$(settings) finished=$(finished_iterations)
  [ ! -e "$dir/settings" ] || before=$(< "$dir/settings")
  [ "$now" != "$before" ] || return 0
  if [[ $before && $finished != 0 && ! -e $dir/final.raw ]]; then
    die "$dir holds an unfinished run, which had other settings or data:
$(grep -vxFf <(echo "$now") "$dir/settings" | sed 's/^/  /')
Repeat those to resume it. To start anew, give another --dir or remove $dir/settings"
  fi
  if [[ $finished != 0 || -e $dir/final.raw ]]; then set_aside; fi
  rm -f "$dir/0.raw" "$dir"/log/train.*.log
  echo "$now" > "$dir/settings"
}

initialise() {
  mkdir -p "$dir/egs"
  rm -f "$dir"/egs/{egs.*.ark,*.egs}
  step "" get_egs.log examples $((per_epoch * num_jobs)) "$context" "$num_pdfs"
  config > "$dir/nnet.config"
  logged "$dir/log/init.log" nnet3-init --srand="$seed" "$dir/nnet.config" "$dir/new.raw"
  finish
  keep new.raw 0.raw
}

rate_of() { calc "$initial_rate * ($final_rate / $initial_rate) ^ ($1 / ($iterations - 1 + 1e-9))"; }

launch_training() {  # iteration
  local size=$minibatch_size max_change=2
  if (($1 == 0)); then size=$(((size + 1) / 2)) max_change=1.41421; fi  # the model changes fastest
  rm -f "$dir/$(($1 + 1))".*.raw "$dir/log/train.$1".*.log
  step "$gpu_request $job=1:$num_jobs" "train.$1.$job.log" train "$1" "$job" \
    $(($1 % per_epoch * num_jobs)) "$(calc "$num_jobs * $(rate_of "$1")")" "$size" $((seed + $1 + 1)) \
    --use-gpu="$use_gpu" --max-param-change=$max_change --l2-regularize-factor="$(calc "1 / $num_jobs")"
}

# Measures an iteration's model beside the jobs just launched, and waits for them all.
finish_with_diagnostics() {  # iteration
  local set objective
  if (($1 == 0)); then finish; return; fi
  for set in train valid; do
    rm -f "$dir/log/compute_prob_$set.$1.log"
    step "--gpu 0 --num-threads 1" "compute_prob_$set.$1.log" diagnose "$1" $set
  done
  finish
  objective=$(logged_value "compute_prob_valid.$1.log" "Overall log-likelihood for 'output'")
  printf 'tdnn epoch %2s  rate %-11s cv log-likelihood %s\n' \
    "$(calc "int(100 * $1 / $per_epoch) / 100")" "$(rate_of $(($1 - 1)))" "$objective"
}

# Jobs start so far from a solution that, the first time, their average may be worse than any of
# them: only the best is kept. Later, only a job whose objective is over 1 behind is left out.
average() {  # iteration
  local number objective scores= models=() next=$(($1 + 1))
  for number in $(seq "$num_jobs"); do
    await "$dir/$next.$number.raw"
    objective=$(logged_value "train.$1.$number.log" "Overall average objective function for 'output'")
    scores+="$objective $number"$'\n'
  done
  for number in $(printf %s "$scores" | LC_ALL=C sort -s -k1,1gr |
    awk -v first=$(($1 == 0)) 'NR == 1 { best = $1 } NR == 1 || (!first && $1 >= best - 1) { print $2 }'); do
    models+=("$dir/$next.$number.raw")
  done
  if (($1 > 0 && ${#models[@]} < num_jobs)); then
    echo "averaging only ${#models[@]} of $num_jobs jobs; see $dir/log/train.$1.*.log" >&2
  fi
  logged "$dir/log/average.$1.log" nnet3-average "${models[@]}" "$dir/new.raw"
  keep new.raw "$next.raw"
  rm "$dir/$next".*.raw
}

combine() {  # the best average of the newest models: up to half of them, and up to 20
  local count=$((iterations < 2 ? 1 : iterations < 40 ? iterations / 2 : 20))
  rm -f "$dir/combined.raw"
  step "$gpu_request" combine.log combine --use-gpu="$use_gpu" $((iterations - count + 1)) "$iterations"
  finish_with_diagnostics "$iterations"
  await "$dir/combined.raw"
  keep combined.raw final.raw
}

mkdir -p "$dir"
exec {lock}> "$dir/.lock"
flock --nonblock --conflict-exit-code 75 $lock || [ $? != 75 ] || die "another run is using $dir"
copy_data
claim_folder

per_epoch=$(((num_frames - 1) / (num_jobs * frames_per_job) + 1))
iterations=$((epochs * per_epoch))
case $use_gpu in yes | wait) gpu_request="--gpu 1" ;; *) gpu_request= ;; esac

finished=$(finished_iterations)
((finished == 0)) || echo "resuming: $finished of $iterations iterations are finished"
[[ -s $dir/0.raw && -s $dir/egs/train_diagnostic.egs ]] || initialise

for ((iteration = finished; iteration < iterations; iteration++)); do
  rm -f "$dir/final.raw"
  launch_training $iteration
  finish_with_diagnostics $iteration
  average $iteration
done
[ -s "$dir/final.raw" ] || combine

rm -f "$dir/priors.vec" "$dir/log/forward.log"
step "$gpu_request" priors.log priors --use-gpu="$use_gpu"
finish
step "$gpu_request" forward.log score --use-gpu="$use_gpu"
finish
await "$dir/priors.vec"
result=$(logged_value forward.log "The frame accuracy")
draw_curves "$dir/log" "$dir/learning-curve.svg"
echo "tdnn cv frame accuracy: $result%"
