#!/usr/bin/env bash
# On a machine with a GPU: every check and figure of docs/gpu.md.
#
#   check-gpu.sh [--kaldi DIR] [--size NAME] [--out DIR] [PART]... [-- FOUR TABLES]
#
# --kaldi is the bin folder of Kaldi's CUDA build. The tables, as in docs/recipes.md, replace the
# recipes' synthetic corpus. Each part is stopped after 10 minutes. Without any, all of these run:
parts=(tests tests-without-graphs sanitizer recipes nnet1 nnet3-forward nnet3-train pytorch)

set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
[ -x "$python" ] || python=python3
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
SKIPPED=77

usage() { sed -n '2,/^parts=/s/^# \{0,1\}//p' "$0" >&2; echo "  ${parts[*]}" >&2; exit 1; }
skip() { echo "skipped: $*"; exit $SKIPPED; }

# CuPy's own warnings must not fail a test.
gpu_tests() { cd "$root" && "$@" -q -W default --gpu --basetemp "$out/$part.tmp"; }
timings() { "$python" -m benchmarks.gpu "$out/benchmarks" --size "$size" ${kaldi:+--kaldi "$kaldi"} --only "$@"; }

accuracies() {  # yes or no
  for recipe in nnet1 nnet3; do
    rm -rf "$out/$recipe-$1"
    "$root/recipes/$recipe/run.sh" --dir "$out/$recipe-$1" --use-gpu "$1" "${tables[@]}" |
      sed -n 's/ cv frame accuracy: \(.*\)%/ \1/p' || return
  done > "$out/accuracies-$1"
}

run_part() {
  local workers=$(($(nproc) < 8 ? $(nproc) : 8))
  case $part in
    tests) gpu_tests "$python" -m pytest -n $workers -m gpu ;;
    tests-without-graphs)
      PYKALDI_NNET_CUDA_GRAPHS=0 gpu_tests "$python" -m pytest -n $workers -m gpu --ignore tests/gpu ;;
    sanitizer)
      command -v compute-sanitizer > /dev/null || skip "compute-sanitizer is not on PATH"
      gpu_tests compute-sanitizer --error-exitcode 1 "$python" -m pytest -m gpu \
        tests/matrix/test_fusion.py tests/matrix/test_cu.py tests/gpu/test_graphs.py ;;
    recipes)
      OMP_NUM_THREADS=$workers accuracies no &
      accuracies yes && wait $! || return
      paste "$out"/accuracies-{yes,no} | awk '
        BEGIN { print "| Recipe | GPU, % | CPU, % |\n|---|--:|--:|" }
        { print "|", $1, "|", $2, "|", $4, "|"; if ($2 < $4 - 2) worse = 1 }
        END { exit worse || NR != 3 }' ;;
    nnet1) timings dnn-train dnn-forward rnn-train lstm-train ;;
    nnet3-forward) timings tdnnf-compute tdnnlstm-compute xvector-compute ;;
    nnet3-train) timings tdnn-train tdnnf-train tdnnlstm-train ;;
    pytorch)
      "$python" -c 'import torch; assert torch.cuda.is_available()' 2> /dev/null ||
        skip "there is no PyTorch with CUDA"
      "$python" -m benchmarks.pytorch_peer --size "$size" --device cuda ;;
  esac
}

given=("$@") kaldi='' size=gpu out=$root/exp/gpu part='' chosen=() tables=()
while [ $# -gt 0 ]; do
  case $1 in
    --kaldi | --size | --out | --part) [ $# -gt 1 ] || usage; printf -v "${1#--}" %s "$2"; shift ;;
    --) tables=("${@:2}"); break ;;
    *) [[ " ${parts[*]} " == *" $1 "* ]] || usage; chosen+=("$1") ;;
  esac
  shift
done
mkdir -p "$out" && out=$(cd "$out" && pwd) || exit
if [ "$part" ]; then run_part; exit; fi  # this script calls itself so, under a time limit

"$root/bin/cuda-gpu-available" || exit
[ ${#chosen[@]} -gt 0 ] || chosen=("${parts[@]}")
summary='' failed=0
for name in "${chosen[@]}"; do
  echo "== $name"
  SECONDS=0
  timeout 590 "$0" --part "$name" "${given[@]}" 2>&1 < /dev/null | tee "$out/$name.log"
  case $? in
    0) verdict=passed ;;
    "$SKIPPED") verdict=skipped ;;
    124) verdict="out of time" failed=1 ;;
    *) verdict=FAILED failed=1 ;;
  esac
  summary+="$name: $verdict, $SECONDS s"$'\n'
done
printf '\n%sThe logs are in %s\n' "$summary" "$out"
exit $failed
