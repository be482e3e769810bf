#!/usr/bin/env bash
# On a machine with a GPU and CuPy: runs every GPU test against its CPU result, then the benchmarks.
#   check-gpu.sh [benchmark options, such as --kaldi CUDA_KALDI/bin --only dnn-train --runs 1]
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=.venv/bin/python
[ -x $python ] || python=python3
$python -m pytest -q --gpu -m gpu
status=$?
$python -m benchmarks exp/benchmarks --size gpu "$@" && exit $status
