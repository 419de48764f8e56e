"""Text measured as the wire measures it."""


def cut(text: str, size_bytes: int) -> str:
    """The longest run of whole characters from the start that fits in so much UTF-8."""
    return text.encode(errors="replace")[: max(size_bytes, 0)].decode(errors="ignore")
