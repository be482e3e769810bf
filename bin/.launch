#!/bin/sh
# Each tool in this folder is a link to this script. It runs the checkout's code, with the Python
# that `make install` set up, or else the python3 on PATH.
self=$0
while [ "${self##*/}" != .launch ] && [ -L "$self" ]; do
  target=$(readlink "$self")
  case $target in /*) self=$target ;; *) self=${self%/*}/$target ;; esac
done
root=${self%/*}/..
python=$root/.venv/bin/python
[ -x "$python" ] || python=python3
exec "$python" -P -c 'import sys
sys.path.insert(0, sys.argv[1])
del sys.argv[:2]
from pykaldi_nnet.cli import main
main()' "$root" "$0" "$@"
