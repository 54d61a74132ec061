"""Parses text into a tree, with cel-python's grammar and our extensions to it."""

import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from webhook.cel.errors import CompileError, excerpt
from webhook.cel.tree import Expr
from webhook.cel.values import UInt
from webhook.model.budget import Budget

_STEPS_PER_TOKEN = 25
_KEYWORDS = {"true": True, "false": False, "null": None}
_ESCAPE = re.compile(r"""(\\(?:[abfnrtv"'\\?`]|[0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})?)""")

# (macro, number of arguments) -> how many of those arguments name variables
_MACROS = {
    **{(name, 2): 1 for name in ("all", "exists", "exists_one", "existsOne", "filter", "map", "sortBy")},
    **{(name, 2): 1 for name in ("optMap", "optFlatMap")},
    **{(name, 3): 2 for name in ("all", "exists", "exists_one", "existsOne")},
    **{(name, count): 2 for name in ("transformList", "transformMap", "transformMapEntry") for count in (3, 4)},
    ("map", 3): 1,
}


def parse(text: str, budget: Budget) -> Expr:
    try:
        parsing = _lark().parse_interactive(text)
        last = None
        for last in parsing.iter_parse():
            budget.spend(_STEPS_PER_TOKEN + (len(last) >> 4) + 3 * last.count("\\"))
        tree: Expr = parsing.feed_eof(last)  # type: ignore[no-untyped-call]
    except UnexpectedCharacters as error:
        hint = {"=": " (compare with ==)", "&": " (use &&)", "|": " (use ||)"}.get(error.char, "")
        problem = "unclosed string" if error.char in "'\"" else f"unexpected {error.char!r}{hint}"
        raise CompileError(f"column {(error.pos_in_stream or 0) + 1}: syntax error: {problem}") from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise CompileError(f"column {len(text) + 1}: syntax error: the expression ends too soon") from None
        token_text = excerpt(error.token)
        raise CompileError(f"column {_column(error.token)}: syntax error: unexpected {token_text!r}") from None
    return tree


@cache
def _lark() -> Lark:
    # Importing celpy would take longer than all the rest of an offline check, so only locate it.
    celpy = find_spec("celpy")
    assert celpy
    assert celpy.origin
    files = Path(celpy.origin).with_name("cel.lark"), Path(__file__).with_name("extensions.lark")
    grammar = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return Lark(grammar, transformer=_Builder(), parser="lalr", lexer="basic", start="expr", maybe_placeholders=False)


def _column(token: Token) -> int:
    return (token.start_pos or 0) + 1


def _literal(value: object, token: Token) -> Expr:
    return Expr("literal", value, column=_column(token))


def _integer(token: Token) -> int:
    digits = token.rstrip("uU").removeprefix("0x").lstrip("0") or "0"
    if len(digits) > 20:
        raise _literal(None, token).error("the number is out of range")
    return int(digits, 16 if token.startswith("0x") else 10)


def _quoted(token: Token) -> str | bytes:
    quoted = token.lstrip("bBrR")
    prefix = token[: -len(quoted)].lower()
    quotes = 3 if quoted[:3] in ('"""', "'''") else 1
    body = quoted[quotes:-quotes].replace("\r\n", "\n").replace("\r", "\n")
    binary = "b" in prefix
    pieces = [body] if "r" in prefix else _ESCAPE.split(body)
    try:
        data = b"".join(
            _unescape(piece, binary) if position % 2 else piece.encode() for position, piece in enumerate(pieces)
        )
    except (ValueError, OverflowError):
        raise _literal(None, token).error("invalid escape in a string (write \\\\ for a backslash)") from None
    return data if binary else data.decode()


def _unescape(escape: str, binary: bool) -> bytes:
    """Return the bytes that one escape stands for. Past the two checks, it means the same as in Python."""
    if escape == "\\" or (binary and escape[1] in "uU"):
        raise ValueError(escape)
    if escape[1] in "?`\\'\"":
        return escape[1].encode()
    character = escape.replace("X", "x").encode().decode("unicode_escape")
    return character.encode("latin-1" if binary else "utf-8")


def _macro(name: str, subject: Expr, variables: list[Expr], bodies: list[Expr], column: int) -> Expr:
    names = [variable.value for variable in variables if variable.kind == "variable"]
    if len(set(names)) != len(variables):
        raise variables[0].error(f"{name}() starts with the names of its variables")
    return Expr("macro", name, [subject, *bodies], column, names)


def _logic(symbol: str) -> Callable[..., Expr]:
    def join(_: Any, left: Expr, right: Expr | None = None) -> Expr:
        if right is None:
            return left
        if (left.kind, left.value) != ("logic", symbol):
            return Expr("logic", symbol, [left, right])
        # One flat node, so that a long list of alternatives does not count as nesting.
        left.children.append(right)
        left.size += right.size
        left.depth = max(left.depth, right.depth + 1)
        return left

    return join


@v_args(inline=True)
class _Builder(Transformer[Token, Expr]):
    """One method for each rule of the grammar."""

    conditionalor, conditionaland = _logic("||"), _logic("&&")

    def expr(self, *parts: Expr) -> Expr:
        return parts[0] if len(parts) == 1 else Expr("choice", None, parts)

    def relation(self, left: Expr, symbol: str = "", right: Expr | None = None) -> Expr:
        return left if right is None else Expr("call", symbol, [left, right])

    addition = multiplication = relation

    def relation_symbol(self, token: Token) -> str:
        return str(token)

    addition_symbol = multiplication_symbol = unary_symbol = relation_symbol

    def unary(self, first: Any, operand: Expr | None = None) -> Any:
        if operand is None:
            return first
        if first == "-" and operand.kind == "literal" and type(operand.value) in (int, float) and operand.value > 0:
            return Expr("literal", -operand.value, column=operand.column)
        return Expr("call", first, [operand])

    def member(self, inner: Expr) -> Expr:
        return inner

    primary = paren_expr = member

    def member_dot(self, operand: Expr, field: Token) -> Expr:
        return Expr("select", False, [operand, _literal(field.strip("`"), field)])

    def member_optional_dot(self, operand: Expr, field: Token) -> Expr:
        return Expr("select", True, [operand, _literal(field.strip("`"), field)])

    def member_index(self, operand: Expr, key: Expr) -> Expr:
        return Expr("index", False, [operand, key])

    def member_optional_index(self, operand: Expr, key: Expr) -> Expr:
        return Expr("index", True, [operand, key])

    def member_object(self, operand: Expr, *_: object) -> Expr:
        raise operand.error("objects cannot be constructed here")

    def member_dot_arg(self, receiver: Expr, token: Token, arguments: list[Expr] | None = None) -> Expr:
        name, arguments, column = str(token), arguments or [], _column(token)
        if count := _MACROS.get((name, len(arguments))):
            return _macro(name, receiver, arguments[:count], arguments[count:], column)
        if receiver.kind == "variable" and (receiver.value, name, len(arguments)) == ("cel", "bind", 3):
            return _macro("cel.bind", arguments[1], arguments[:1], arguments[2:], column)
        return Expr("method", name, [receiver, *arguments], column)

    def ident_arg(self, name: Token, arguments: list[Expr] | None = None) -> Expr:
        if name != "has" or not arguments or len(arguments) != 1:
            return Expr("call", str(name), arguments or [], _column(name))
        if arguments[0].kind != "select" or arguments[0].value:
            raise arguments[0].error("has() takes a field, as in has(map.name); for a key, write 'name' in map")
        return Expr("has", None, arguments[0].children)

    def ident(self, name: Token) -> Expr:
        if name in _KEYWORDS:
            return _literal(_KEYWORDS[name], name)
        return Expr("variable", str(name), column=_column(name))

    dot_ident, dot_ident_arg = ident, ident_arg

    def exprlist(self, *arguments: Expr) -> list[Expr]:
        return list(arguments)

    def list_lit(self, *items: Expr) -> Expr:
        elements = [item if item.kind == "element" else Expr("element", False, [item]) for item in items]
        return Expr("list", None, elements)

    def optional_element(self, item: Expr) -> Expr:
        return Expr("element", True, [item])

    def map_lit(self, *entries: Expr) -> Expr:
        return Expr("map", None, entries)

    def entry(self, key: Expr, value: Expr) -> Expr:
        return Expr("entry", False, [key, value])

    def optional_entry(self, key: Expr, value: Expr) -> Expr:
        return Expr("entry", True, [key, value])

    def literal(self, token: Token) -> Expr:
        match token.type:
            case "INT_LIT":
                return _literal(_integer(token), token)
            case "UINT_LIT":
                return _literal(UInt(_integer(token)), token)
            case "FLOAT_LIT":
                return _literal(float(token), token)
        return _literal(_quoted(token), token)
