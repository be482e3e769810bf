from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.tables import RandomAccessTable, read_table


@tool
def frame_accuracy(output_rspecifier: str, alignment_rspecifier: str) -> None:
    """Print the percentage of frames whose highest output is the aligned label."""
    correct = frames = 0
    with RandomAccessTable(alignment_rspecifier, ALIGNMENT) as alignments:
        for key, outputs in read_table(output_rspecifier, MATRIX):
            if (labels := alignments.get(key)) is not None:
                length = min(len(labels), len(outputs))
                correct += int((outputs[:length].argmax(axis=1) == labels[:length]).sum())
                frames += length
    require(frames, "no utterance has both outputs and an alignment")
    print(f"{100 * correct / frames:.2f}")


if __name__ == "__main__":
    frame_accuracy.main()
