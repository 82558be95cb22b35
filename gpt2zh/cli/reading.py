"""The flags that say how to read files. `clean` and `preview` share them."""

from typing import Annotated, Any

from typer import Argument, Option

Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders or globs, in any layout.")]
_TOLD = "told from each file"
Fields = Annotated[
    list[str] | None,
    Option(
        "--field",
        metavar="PATH",
        help="Where a record has its text, such as content or data[].body. Repeat it to join several.",
        show_default=_TOLD,
    ),
]
Encoding = Annotated[
    str | None,
    Option(metavar="E", help="For files that leave their encoding in doubt: gb18030, big5, ...", show_default=_TOLD),
]
Layout = Annotated[
    str | None, Option(metavar="L", help="text, markdown, html, json, csv, tsv or doc.", show_default=_TOLD)
]
DocumentPer = Annotated[
    str | None,
    Option(metavar="UNIT", help="Cut plain text into a document per file, line, block or chapter.", show_default=_TOLD),
]


def given(fields: Fields, encoding: Encoding, layout: Layout, document_per: DocumentPer) -> dict[str, Any]:
    """The flags that were given, under their names in `ReadSettings`."""
    flags = {"fields": fields, "encoding": encoding, "layout": layout, "document_per": document_per}
    return {key: value for key, value in flags.items() if value}
