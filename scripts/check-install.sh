#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and trains with it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work"
python3 -m venv env
env/bin/pip wheel --quiet --no-deps "git+file://$root"
export PATH=$work/env/bin:$PATH

for source in "$work"/*.whl "git+file://$root"; do
  pip install --quiet "$source"
  for tool in "$root"/bin/*; do test -x "env/bin/${tool##*/}"; done
  printf '%s\n' '<AffineTransform> <InputDim> 24 <OutputDim> 60' '<Softmax> <InputDim> 60 <OutputDim> 60' |
    nnet-initialize - init.nnet 2> log
  nnet-train-frmshuff --learn-rate=0.00001 "ark:$root/recipes/corpus/cv.feats.ark" \
    "ark:gzip -dc '$root/recipes/corpus/cv.pdf.gz' | ali-to-post ark:- ark:- |" init.nnet out.nnet 2>&1 | grep AvgLoss
  nnet-forward out.nnet "ark:$root/recipes/corpus/cv.feats.ark" ark:out.ark 2>&1 | grep 'Done 36 files'
  pip uninstall --quiet --yes pykaldi-nnet
done
