"""Keeping names from users' files from acting on the program that shows them."""

import re


def printable(text: object) -> str:
    """The text with its control characters spelt out, so that a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def spreadsheet_text(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"[+-]\d+\.?\d*", text)
    return f"'{text}" if is_formula else text
