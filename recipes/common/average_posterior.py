import numpy as np

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.io.tables import read_table


@tool
def average_posterior(posteriors_rspecifier: str, vector_out: str) -> None:
    """Average the rows of a table of matrices. A network's posteriors give its priors."""
    sums = [rows.sum(axis=0, dtype=float) for _, rows in read_table(posteriors_rspecifier, MATRIX)]
    require(sums, f"there is nothing in {posteriors_rspecifier}")
    total = np.sum(sums, axis=0)
    write_object(vector_out, VECTOR, (total / total.sum()).astype(np.float32), binary=False)


if __name__ == "__main__":
    average_posterior.main()
