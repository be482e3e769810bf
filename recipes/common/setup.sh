# Sourced by a recipe, with its arguments, after it has set the defaults of its options.
# Reads `--name value` or `--name=value` into those variables, puts the tools on PATH, and copies
# the data into $dir/data: the four tables given, or else the synthetic corpus.
set -euo pipefail
recipes=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$recipes/../bin:$PATH PYTHONPATH=$recipes/..${PYTHONPATH:+:$PYTHONPATH}
python=$recipes/../.venv/bin/python
[ -x "$python" ] || python=python3

usage() { sed -n '2,/^\. /{/^\. /d;s/^# \{0,1\}//;p;}' "$0" >&2; exit "$1"; }
die() { echo "$0: $*" >&2; exit 1; }

logged() {  # log file, command...: on failure, show the error and name the log
  "${@:2}" 2> "$1" || { grep -m3 '^ERROR' "$1" >&2 || tail -n3 "$1" >&2; die "failed; see $1"; }
}
calc() { awk "BEGIN { print ($1) }"; }
holds() { awk "BEGIN { exit !($1) }"; }

while [[ ${1-} == --* ]]; do
  [ "$1" != --help ] || usage 0
  name=${1%%=*} && name=${name#--} && name=${name//-/_}
  [[ $name =~ ^[a-z_]+$ ]] && grep -q "^$name=" "$0" || die "unknown option $1; see --help"
  [[ $1 == *=* || $# -gt 1 ]] || die "$1 needs a value"
  if [[ $1 == *=* ]]; then printf -v "$name" %s "${1#*=}"; else printf -v "$name" %s "$2"; shift; fi
  shift
done

if [ $# = 0 ]; then
  for set in train cv; do
    set -- "$@" "ark:$recipes/corpus/$set.feats.ark" "ark:gzip -dc $(printf %q "$recipes/corpus/$set.pdf.gz") |"
  done
fi
[ $# = 4 ] || usage 1
data=$dir/data
mkdir -p "$data" "$dir/log"
logged "$dir/log/prepare.log" "$python" "$recipes/common/prepare.py" "$@" "$data"
. "$data/sizes"
echo "$num_frames training frames of $feat_dim dimensions, $num_pdfs classes; working in $dir"

accuracy() {  # table of outputs for the cv set
  "$python" "$recipes/common/frame_accuracy.py" "$1" "ark:$data/cv.ali"
}
