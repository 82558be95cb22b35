"""Take markup, URLs and stray white space out of a text, and leave what only looks like them."""

import html
import html.entities
import re

_BLOCK_TAGS = (
    "address|article|aside|blockquote|body|br|caption|center|dd|details|div|dl|dt|fieldset|figcaption|figure|"
    "footer|form|h[1-6]|head|header|hr|html|li|main|nav|ol|option|p|pre|section|summary|table|tbody|tfoot|"
    "thead|title|tr|ul"
)
_INLINE_TAGS = (
    "a|abbr|area|audio|b|base|big|button|canvas|cite|code|col|colgroup|del|em|embed|font|i|iframe|img|input|"
    "ins|kbd|label|link|map|mark|meta|nobr|noscript|o:p|object|param|picture|q|rp|rt|ruby|select|small|"
    "source|span|strike|strong|sub|sup|td|textarea|th|time|tt|u|var|video|wbr"
)
_BLOCKS = frozenset([*_BLOCK_TAGS.split("|"), *(f"h{level}" for level in range(1, 7))])
_OFTEN_UNCLOSED = frozenset(["br", "BR", "hr", "HR", "wbr", "p", "li", "tr", "td"])
_ATTRIBUTE = r"""\s++[\w:.@-]++(?:\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))?"""
# Each search stops at the next opener, so that unclosed ones do not take quadratic time.
_MARKUP = re.compile(
    rf"""(?P<code>`[^`\n]++`)
    | <!--(?:(?!<!--|-->).)*+--> | <!doctype[^<>]*+> | <\?xml[^<>]*+>
    | <(?P<hidden>script|style|svg)\b[^<>]*+>(?:(?!</?(?P=hidden)\b).)*+</(?P=hidden)\s*+>
    | <(?P<closing>/)?(?P<name>{_BLOCK_TAGS}|{_INLINE_TAGS})(?P<rest>(?:{_ATTRIBUTE})*+\s*+/?)>""",
    re.ASCII | re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_CLOSING_TAG = re.compile(r"</(\w+)\s*>", re.ASCII)
_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)")
# Marks where a block tag stood, so that a run of them makes one line break.
_BREAK = "\0"
_BREAKS = re.compile(r"(?<!\s)\s*+\0[\s\0]*+")

# ASCII only, since Chinese follows a URL with no space. The sentence keeps its punctuation.
_URL_CHARACTER = r"[A-Za-z0-9_~/#@$&*+=%|-]"
_URL = (
    rf"(?:(?:https?|ftp|HTTPS?)://|(?<![A-Za-z0-9@.])(?:www|WWW)\.)"
    rf"(?:[.,:;!?]*+(?:{_URL_CHARACTER}++|\([\w.%-]++\)))++"
)
_MARKDOWN_LINK = re.compile(rf"""!?\[([^\[\]\n]*+)\]\({_URL}[^\s()]*+(?: "[^"\n]*+")?\)""", re.ASCII)
_BARE_URL = re.compile(rf"（{_URL}）|\({_URL}\)|<{_URL}>|{_URL}", re.ASCII)

_LINE_END = re.compile("\r\n?|[\v\f\x85\u2028\u2029]")
# Terminal colour codes go whole: without their escape character, `[32m` would be left.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff]")
# One ideographic space stays, as between the halves of a chapter title.
_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n \u3000]")
_BLANK_LINES = re.compile(r"\n{3,}")
_FENCED_CODE = re.compile(r"(^```.*?^```)", re.DOTALL | re.MULTILINE)


def repair(text: str) -> str:
    # Odd parts are fenced code, where tags and indentation are the content.
    parts = _FENCED_CODE.split(_plain_characters(text))
    parts[::2] = [_tidy_space(_strip_urls(_decode_entities(_strip_html(part)))) for part in parts[::2]]
    return "".join(parts).strip()


def _plain_characters(text: str) -> str:
    return _INVISIBLE.sub("", _LINE_END.sub("\n", text))


def _strip_html(text: str) -> str:
    if "<" not in text:
        return text
    closed = set(_CLOSING_TAG.findall(text))

    def replace(match: re.Match[str]) -> str:
        name, rest = match["name"], match["rest"]
        if name is None:
            return match["code"] or ""
        # `Vec<U>`, `a<b and c>d` and prose about <input> show none of the signs of a real tag.
        bare_is_tag = not rest.strip() and (name in closed or name in _OFTEN_UNCLOSED)
        if not (match["closing"] or "=" in rest or rest.endswith("/") or bare_is_tag):
            return match[0]
        return _BREAK if name.lower() in _BLOCKS else " " if name.lower() in ("td", "th") else ""

    return _BREAKS.sub("\n", _MARKUP.sub(replace, text))


def _decode_entities(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        # html.unescape alone would also find `&not` in `&notes;`.
        known = match[1].startswith("#") or match[1] in html.entities.html5
        return _plain_characters(html.unescape(match[0])) if known else match[0]

    return _ENTITY.sub(replace, text)


def _strip_urls(text: str) -> str:
    if not any(sign in text for sign in ("://", "www.", "WWW.")):
        return text
    return _BARE_URL.sub("", _MARKDOWN_LINK.sub(r"\1", text))


def _tidy_space(text: str) -> str:
    lines = _SPACES.sub(" ", text).split("\n")
    return _BLANK_LINES.sub("\n\n", "\n".join(line.strip() for line in lines))
