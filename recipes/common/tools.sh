# Sourced by the recipes and by their jobs. Puts this checkout's tools first on PATH.
set -euo pipefail
recipes=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$recipes/../bin:$PATH PYTHONPATH=$recipes/..${PYTHONPATH:+:$PYTHONPATH}
python=$recipes/../.venv/bin/python
[ -x "$python" ] || python=python3

die() { echo "$0: $*" >&2; exit 1; }
calc() { awk "BEGIN { print ($1) }"; }
holds() { awk "BEGIN { exit !($1) }"; }

# On NFS, what another machine wrote can take a minute to show. Listing the folder hurries it.
await() {  # file, [pattern]: waits until the file has content, or a line with the pattern
  local deadline=$((SECONDS + 70))
  until [ -s "$1" ] && { [ $# = 1 ] || grep -q -- "$2" "$1"; }; do
    ((SECONDS < deadline)) || die "gave up waiting for ${2:+\"$2\" in }$1; do all machines share it?"
    ls "$(dirname "$1")" &> /dev/null || true
    sleep 0.2
  done
}
