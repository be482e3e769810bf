#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and uses it.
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
  printf '%s\n' 'input-node name=input dim=24' 'output-node name=output input=Offset(input, 1)' |
    nnet3-init - init.raw 2> log
  nnet3-compile-debug --html=page.html init.raw > /dev/null 2> log
  grep -q '<svg' page.html
  python -c 'import pykaldi_nnet as pk; assert pk.load("out.nnet").compute([[0] * 24] * 9999).sum() > 9998'
  pip uninstall --quiet --yes pykaldi-nnet
done

pip install --quiet "$(echo "$work"/*.whl)[onnx]"
nnet-to-onnx out.nnet out.onnx 2> log
nnet3-to-onnx init.raw init.onnx 2> log
