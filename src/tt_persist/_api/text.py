"""Text that is measured in bytes of UTF-8, as on the wire."""


def cut(text: str, size_bytes: int) -> str:
    """Return the longest prefix of whole characters that fits in this many bytes."""
    return text.encode(errors="replace")[: max(size_bytes, 0)].decode(errors="ignore")
