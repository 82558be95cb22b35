"""Which encoding some bytes are in. Big5 decodes as GB18030 without an error, so the result is what tells."""

import codecs
import re
from collections.abc import Sequence

from gpt2zh.corpus.document import Unreadable
from gpt2zh.corpus.formats.surprise import bits, has_chinese, is_chinese, is_text
from gpt2zh.errors import UserError

# The encodings that are detected: narrow ones, in which ASCII is itself, and wide ones.
NARROW = ("utf-8", "gb18030", "big5")
_WIDE_NAMES = ("utf-16", "utf-32")
_WIDE = ("utf-16-le", "utf-16-be")
# An encoding is sure when its text is 2 ** SURE_BITS times likelier than any other's.
SURE_BITS = 12
# The short one nearly always settles it, and a corpus may have a million files.
_SAMPLE_BYTES, _LONG_SAMPLE_BYTES = 1 << 10, 1 << 15
# UTF-32's little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
_FAMILIES = {
    **dict.fromkeys(["gbk", "gb2312"], "gb18030"),
    **dict.fromkeys(["cp950", "big5hkscs"], "big5"),
    **dict.fromkeys(["ascii", "utf-8-sig"], "utf-8"),
    "utf-16": "utf-16-le",
    "utf-32": "utf-32-le",
}
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_DECLARED = re.compile(rb"""<(?:meta[^>]*charset|\?xml[^>]*encoding)=["']?([\w-]+)""", re.IGNORECASE)
_ASK = "Name it with --encoding: gb18030 (simplified Chinese, also GBK and GB2312), big5 (traditional) or another"

# A byte that does not decode becomes one of these, which no decoder gives for good bytes.
BAD_BYTE = re.compile("[\udc00-\udcff]")
_MARK = "gpt2zh.mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    """A codec's error handler, which puts a BAD_BYTE for each byte that does not decode."""
    assert isinstance(error, UnicodeDecodeError)
    start = error.start
    if error.encoding == "cp950":  # Windows' Big5 lacks Hong Kong's characters.
        character = error.object[start : start + 2].decode("big5hkscs", "ignore")
        if not character.isascii():
            return character, start + 2
    end = start + 1 if error.encoding in ("gb18030", "cp950") else error.end
    return "".join(chr(0xDC00 + byte) for byte in error.object[start:end]), end


codecs.register_error(_MARK, _mark)


def _codec(encoding: str) -> tuple[str, str]:
    return {"utf-8": ("utf-8", "surrogateescape"), "big5": ("cp950", _MARK)}.get(encoding, (encoding, _MARK))


def decode(data: bytes, encoding: str) -> str:
    return data.decode(*_codec(encoding))


def new_decoder(encoding: str) -> codecs.IncrementalDecoder:
    codec, errors = _codec(encoding)
    return codecs.getincrementaldecoder(codec)(errors)


def decode_name(name: bytes) -> str:
    """A file's name in its likeliest encoding, sure or not: a wrong guess costs no text."""
    text = decode(name, "utf-8")
    if BAD_BYTE.search(text):
        text = decode(name, min(NARROW, key=lambda encoding: _cost(name, encoding)))
    return BAD_BYTE.sub("\ufffd", text)


def family_of(encoding: str) -> str:
    """The widest encoding of that family: files said to be GBK or GB2312 often use GB18030, which holds both."""
    try:
        b"\0\0\0\0".decode(encoding, _MARK)
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding} is not an encoding. Try gb18030, big5 or utf-16-le.") from None
    name = codecs.lookup(encoding).name
    return _FAMILIES.get(name, name)


def encoding_of_start(data: bytes, named: str | None) -> str | None:
    """The encoding, if a byte order mark or wide characters show it. Raises if the file is not text at all."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    sample = data[:_SAMPLE_BYTES]
    # Interrupted downloads end in zeros.
    filled = sample.rstrip(b"\0") or sample
    controls = len(filled) - len(filled.translate(None, _CONTROLS))
    is_utf8 = _is_utf8(sample)
    if controls or not is_utf8:
        wide = likeliest(sample, (*NARROW, *_WIDE), SURE_BITS)
        if wide in _WIDE and is_text(decode(sample, wide)):
            return wide
        if named and named.startswith(_WIDE_NAMES) and not _has_chinese(sample):
            return named
    # Random bytes have a tenth.
    if controls > max(4, len(filled) / 50) and (controls > len(filled) / 5 or not (is_utf8 or _has_chinese(sample))):
        raise Unreadable("it is not text")
    return None


def narrow_encoding(data: bytes, named: str | None) -> str:
    """The encoding of the first bytes that go beyond ASCII. `named` is for when they do not show it."""
    if _is_utf8(start := data[:_SAMPLE_BYTES]) and is_chinese(decode(start, "utf-8")):
        return "utf-8"
    # Long runs of ASCII say nothing. Their first bytes may end a character.
    dense = re.sub(rb"[\0-\x7f]{8,}", lambda run: run[0][:2] + b"\n", data)
    named = None if named and named.startswith(_WIDE_NAMES) else named
    for sample in (dense[:_SAMPLE_BYTES], dense[:_LONG_SAMPLE_BYTES]):
        is_utf8 = _is_utf8(sample)
        if is_utf8 and not _may_be_gb(sample):
            return "utf-8"
        found = None if is_utf8 else likeliest(sample, NARROW, SURE_BITS)
        if found and named in (None, *NARROW) and has_chinese(decode(sample, found)):
            return found
    if named:
        text = decode(sample, named)
        if len(BAD_BYTE.findall(text)) > 2 + len(text) / 10:
            raise Unreadable(f"it is not in {named}, and its encoding is in doubt. {_ASK}")
        return named
    if (declared := _declared(data)) and not BAD_BYTE.search(new_decoder(declared).decode(sample)):
        return declared
    if len(BAD_BYTE.findall(decode(sample, "utf-8"))) <= max(1, len(data) / 1000) and not is_utf8:
        return "utf-8"  # ASCII with a stray byte
    raise Unreadable(f"its encoding is in doubt. {_ASK}")


def likeliest(data: bytes, encodings: Sequence[str], margin: float) -> str | None:
    """The encoding whose text costs the fewest bits, if it leads the next by `margin` bits."""
    (best, encoding), (second, _), *_ = sorted((_cost(data, encoding), encoding) for encoding in encodings)
    return encoding if second - best >= margin else None


def _cost(data: bytes, encoding: str) -> float:
    return float(bits(decode(data, encoding)).sum())


def _has_chinese(sample: bytes) -> bool:
    return any(has_chinese(decode(sample, encoding)) for encoding in NARROW)


def _is_utf8(sample: bytes) -> bool:
    """Other encodings spoil most of the text as UTF-8, and damage only a little."""
    text = decode(sample, "utf-8")
    bad = len(BAD_BYTE.findall(text))
    beyond_ascii = len(text) - bad - len(text.encode("ascii", "ignore"))
    return not bad or beyond_ascii >= 4 * bad + 4


def _may_be_gb(sample: bytes) -> bool:
    """A word or two of GB18030 can be valid UTF-8 by chance: 学习 reads as ѧϰ."""
    text = decode(sample, "utf-8")
    return len(text) < 20 and not re.search("[a-zA-Z\u0800-\U0010ffff]", text) and is_chinese(decode(sample, "gb18030"))


def _declared(data: bytes) -> str | None:
    """The encoding that an HTML or XML header names."""
    try:
        declared = family_of(match[1].decode()) if (match := _DECLARED.search(data, 0, 4096)) else None
    except UserError:
        return None
    # Pages claim Latin-1 by their editor's default, and any bytes decode as that.
    return declared if declared in NARROW else None
