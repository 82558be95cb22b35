"""Random text with the look of Chinese prose: common hanzi, in clauses and sentences."""

_COMMON = bytes(byte for high in range(0xB0, 0xB8) for low in range(0xA1, 0xFF) for byte in (high, low)).decode("gbk")


def paragraph(rng, length):
    """At least `length` characters, ending in a full stop."""
    text = ""
    while len(text) < length:
        text += "".join(rng.choices(_COMMON, k=rng.randint(4, 12))) + rng.choice("，，。")
    return text[:-1] + "。"
