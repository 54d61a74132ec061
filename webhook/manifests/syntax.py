"""What the JSON and YAML readers share."""

from typing import Any

MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


class ParseError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def duplicate_key(line: int, key: str) -> ParseError:
    return ParseError(line, f'duplicate key "{key}"')


def height(value: Any) -> int:
    """Return how many levels of mappings and lists a value has."""
    levels = 0
    level = [value] if type(value) in (dict, list) else []
    while level:
        levels += 1
        members = (parent.values() if type(parent) is dict else parent for parent in level)
        level = [child for children in members for child in children if type(child) is dict or type(child) is list]
    return levels
