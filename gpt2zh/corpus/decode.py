"""A file's bytes as text: gzip, then the encoding."""

import codecs
import gzip
import io
import re
from typing import IO, Any, TextIO

from gpt2zh.corpus.document import HANZI, Unreadable
from gpt2zh.errors import UserError

# Stands for bytes that do not decode, so that they can be located. No decoder gives it for good ones.
UNDECODED = "\udcff"
_MARK_UNDECODED = "gpt2zh.mark"
codecs.register_error(_MARK_UNDECODED, lambda error: (UNDECODED, error.end))

HEAD_SIZE = 1 << 16
# UTF-32's little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# How one reads the other's ，and 。
_SIGNS_OF_THE_OTHER = {
    reader: "[{}]".format("，。".encode(writer).decode(reader))
    for reader, writer in [("gb18030", "big5"), ("big5", "gb18030"), ("cp950", "gb18030")]
}
_ARCHIVES = re.compile(rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|Rar!\x1a|7z\xbc\xaf|(?s:.{257})ustar[\0 ]")


def codec_name(encoding: str) -> str:
    try:
        b"\0\0\0\0".decode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding} is not an encoding. Try gb18030, big5 or utf-16-le.") from None
    name = codecs.lookup(encoding).name
    # Files said to be GBK or GB2312 often use GB18030, which holds both.
    # Python's utf-16 and utf-32 refuse a file with no mark, and one with a mark needs no --encoding.
    return {"gbk": "gb18030", "gb2312": "gb18030", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


def open_text(raw: IO[bytes], name: object, encoding: str | None) -> TextIO:
    """`raw` as text with \\n line ends. `encoding` is for files that do not show their own."""
    zipped = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    stream: Any = gzip.GzipFile(fileobj=raw) if zipped else raw
    head = stream.read(HEAD_SIZE)
    stream.seek(0)
    if _ARCHIVES.match(head):
        raise Unreadable("it is an archive or an office document. Unpack it, or save it as text")
    if head.startswith((b"PAR1", b"%PDF-")):
        raise Unreadable("Parquet and PDF are not supported. Save the text as JSON Lines")

    encoding = _own_encoding(head) or encoding or "utf-8"
    text = _decode(head, encoding)
    if text.rstrip("\0").count("\0") > max(2, len(text) // 1000):
        raise Unreadable("it is not text (UTF-16 with no byte order mark needs `clean --encoding utf-16-le`)")
    if _is_garbled(text) or _is_swapped(text, encoding):
        raise wrong_encoding(name, encoding)
    return io.TextIOWrapper(stream, encoding, _MARK_UNDECODED)


def wrong_encoding(where: object, encoding: str) -> UserError:
    return UserError(
        f"{where} is not valid {encoding.upper().removesuffix('-SIG')}. Name its encoding to `gpt2zh clean`: "
        "--encoding gb18030 (simplified Chinese, also GBK and GB2312) or --encoding big5 (traditional). "
        "If the encoding is right, the file is damaged."
    )


def _own_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-8 often decodes as GB18030 without an error, so in a mixed folder --encoding must not reach it.
    text = _decode(head, "utf-8")
    return "utf-8" if re.search(f"[{HANZI}]", text) and not _is_garbled(text) else None


def _decode(head: bytes, encoding: str) -> str:
    # Incremental, since the head may end inside a character.
    return codecs.getincrementaldecoder(encoding)(_MARK_UNDECODED).decode(head)


def _is_garbled(text: str) -> bool:
    """A wrong encoding spoils much of the text, and damage only a little."""
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return text.count(UNDECODED) > beyond_ascii / 10


def _is_swapped(text: str, encoding: str) -> bool:
    """Big5 and GB18030 read each other's bytes with few errors, but turn the punctuation into oddities."""
    oddity = _SIGNS_OF_THE_OTHER.get(encoding)
    return oddity is not None and len(re.findall(oddity, text)) > max(2, len(re.findall("[，。]", text)))
