# Sourced by a recipe, with its arguments, after it has set the defaults of its options.
# Reads `--name value` or `--name=value` into those variables, and the rest into `tables`: the four
# given, or else those of the synthetic corpus.
. "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

header=$(sed -n '2,/^\. /{/^\. /d;p;}' "$0")
usage() { sed 's/^# \{0,1\}//' <<< "$header" >&2; exit "$1"; }

logged() {  # log file, command...: on failure, show the error and name the log
  "${@:2}" 2> "$1" || { grep -m3 '^ERROR' "$1" >&2 || tail -n3 "$1" >&2; die "failed; see $1"; }
}

copy_data() {  # into $data; sets feat_dim, num_pdfs and num_frames
  mkdir -p "$data" "$dir/log"
  logged "$dir/log/prepare.log" "$python" "$recipes/common/prepare.py" "${tables[@]}" "$data"
  . "$data/sizes"
  echo "$num_frames training frames of $feat_dim dimensions, $num_pdfs classes; working in $dir"
}

draw_curves() {  # folder of logs, picture
  logged "$1/learning_curve.log" "$python" "$recipes/common/learning_curve.py" "$1" "$2"
  echo "learning curves: $2"
}

while [[ ${1-} == --* ]]; do
  [ "$1" != --help ] || usage 0
  name=${1%%=*} && name=${name#--} && name=${name//-/_}
  [[ $name =~ ^[a-z_]+$ ]] && grep -q "^$name=" <<< "$header" || die "unknown option $1; see --help"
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
tables=("$@")

[[ $dir && $dir != *[,\|$'\n']* ]] ||
  die "--dir must be a name without a comma, | or line break, which table specifiers cannot hold"
[[ $dir != -* ]] || dir=./$dir
data=$dir/data
