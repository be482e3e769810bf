"""What the property tests of readers and writers share."""

import io

from hypothesis import settings

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.stream import Reader, Writer

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def written(codec, value, binary):
    stream = io.BytesIO()
    codec.write(Writer(stream, binary=binary), value)
    return stream.getvalue()


class Trickle(io.BytesIO):
    """A pipe at its worst: one byte at a time."""

    def read1(self, size):
        return super().read1(1)


def reread(codec, value, binary):
    """Write and read back; the reader must stop where the value ends."""
    reader = Reader(Trickle(written(codec, value, binary) + b"<Next> "))
    reader.binary = binary
    result = codec.read(reader)
    assert reader.token() == "<Next>"
    return result


def assert_damage_is_handled(codec, value, binary, place, noise, cut):
    content = written(codec, value, binary)
    place %= len(content) + 1
    content = content[:place] + noise + (b"" if cut else content[place + len(noise) :])
    try:
        result = codec.read(Reader.of(content, binary=binary))
    except NnetError as error:
        assert "\n" not in str(error)
    else:
        assert isinstance(result, type(value))
