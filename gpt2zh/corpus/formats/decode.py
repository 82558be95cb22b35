"""A file's bytes as chunks of text with \\n line ends. Bytes that do not decode are left out and counted."""

import io
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from gpt2zh.corpus.document import Reading
from gpt2zh.corpus.formats.encoding import (
    BAD_BYTE,
    NARROW,
    SURE_BITS,
    decode,
    encoding_of_start,
    likeliest,
    narrow_encoding,
    new_decoder,
)
from gpt2zh.corpus.formats.surprise import bits, is_chinese

CHUNK_BYTES = 1 << 18
# Files joined with `cat` change encoding midway. These are the signs: bad bytes, or the others' ，and 。
_SIGNS_OF_TROUBLE = {
    "utf-8": BAD_BYTE,
    "gb18030": re.compile("[\udc00-\udcff锛銆{}]".format(decode("，。".encode("big5"), "gb18030"))),
    "big5": re.compile("[\udc00-\udcff{}]".format(decode("，。".encode("gb18030"), "big5"))),
}
_HIGH_BYTES = bytes(range(0x81, 0xFF))
_LONGEST_REALIGNED = 10_000


def decode_chunks(read: Callable[[int], bytes], reading: Reading, named: str | None) -> Iterator[str]:
    """Fills in `reading` as it learns the encoding and meets bad bytes. `named` is the user's --encoding."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for number, text in enumerate(_decoded(iter(lambda: read(CHUNK_BYTES), b""), reading, named)):
        yield newlines.decode(text if number else text.removeprefix("\ufeff"))
    yield newlines.decode("", final=True)


def _decoded(chunks: Iterator[bytes], reading: Reading, named: str | None) -> Iterator[str]:
    data = next(chunks, b"")
    encoding = encoding_of_start(data, named)
    if encoding is None:
        reading.encoding = "utf-8"
        while data.isascii():
            yield data.decode()
            if not (data := next(chunks, b"")):
                return
        # The first byte beyond ASCII may be the chunk's last.
        data += next(chunks, b"")
        reading.encoding = None
        encoding = narrow_encoding(data, named)
    reading.encoding = encoding
    chunks = itertools.chain([data], chunks)
    if encoding in NARROW:
        yield from _Lines(encoding, reading).decode_all(chunks)
    else:
        decoder = new_decoder(encoding)
        for data in itertools.chain(chunks, [b""]):
            yield _without_bad_bytes(decoder.decode(data, final=not data), reading)


def _without_bad_bytes(text: str, reading: Reading) -> str:
    text, count = BAD_BYTE.subn("", text)
    reading.bad_bytes += count
    return text


class _Lines:
    """Decodes whole lines at once, and looks at each one only where there are signs of trouble."""

    def __init__(self, encoding: str, reading: Reading) -> None:
        self._encoding, self._seen, self._reading = encoding, [encoding], reading

    def decode_all(self, chunks: Iterator[bytes]) -> Iterator[str]:
        rest = b""
        for chunk in chunks:
            data = rest + chunk
            end = data.rfind(b"\n") + 1 or self._last_whole_character(data)
            yield self._decode(data[:end])
            rest = data[end:]
        yield self._decode(rest)

    def _last_whole_character(self, data: bytes) -> int:
        decoder = new_decoder(self._encoding)
        decoder.decode(data[-4:] if self._encoding == "utf-8" else data)
        return len(data) - len(decoder.getstate()[0])

    def _decode(self, data: bytes) -> str:
        if (text := self._as_utf8(data)) is not None:
            return text
        text = decode(data, self._encoding)
        if len(self._seen) == 1 and not _SIGNS_OF_TROUBLE[self._encoding].search(text):
            return text
        return "".join(map(self._decode_line, data.splitlines(keepends=True)))

    def _as_utf8(self, data: bytes) -> str | None:
        try:
            return data.decode() if "utf-8" in self._seen or data.isascii() else None
        except UnicodeDecodeError:
            return None

    def _decode_line(self, line: bytes) -> str:
        if (text := self._as_utf8(line)) is not None:
            return text
        self._follow(line)
        text = decode(line, self._encoding)
        return _without_bad_bytes(_realign(text) if self._encoding == "gb18030" else text, self._reading)

    def _follow(self, line: bytes) -> None:
        """Change to the encoding that `line` is in. One that is new to the file needs more evidence."""
        found = likeliest(line, NARROW, SURE_BITS)
        if found is None or found == self._encoding:
            return
        if found not in self._seen:
            text = decode(line, found)
            if len(line) - len(text) < 4 or not is_chinese(text) or not likeliest(line, NARROW, 3 * SURE_BITS):
                return
            self._seen.append(found)
            self._reading.encoding = " and ".join(self._seen)
        self._encoding = found


def _realign(text: str) -> str:
    """Half a GB18030 character shifts all the next ones, and shows only as a bad byte where they end.

    Find the place from which the shifted bytes read best, and move the bad byte there.
    """
    pieces = re.split("([\udc81-\udcfe])", text)
    for index in range(1, len(pieces), 2):
        before = pieces[index - 1][-_LONGEST_REALIGNED:].encode("gb18030", "replace")
        run = before[len(before.rstrip(_HIGH_BYTES)) :]
        if not run or len(run) % 2:
            continue
        as_read = decode(run, "gb18030")
        shifted = decode(run[1:] + bytes([ord(pieces[index]) - 0xDC00]), "gb18030")
        if len(as_read) == len(shifted):
            gain = np.cumsum((bits(as_read) - bits(shifted))[::-1])
            if gain.max() > 0:
                count = int(gain.argmax()) + 1
                pieces[index - 1] = pieces[index - 1][:-count] + shifted[-count:]
    return "".join(pieces)
