"""`python -m pykaldi_nnet TOOL ...` runs a tool without its launcher."""

import sys

from pykaldi_nnet.cli import main

sys.argv = sys.argv[1:] or [""]
main()
