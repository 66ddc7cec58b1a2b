"""From a template's text to something that can be run.

Jinja parses and compiles. In between, the syntax tree is rewritten so that every lookup, call,
operator and loop goes through `template_values` and `template_operations`. The compiled code
therefore never touches a Python attribute, and does nothing that it has not paid for.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes, pass_context
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.problems import suggest
from baton.workflows.templates import operations, values

RESULT = "result"
"""The variable in which a compiled expression leaves its value."""

_LOOP_NODE_COST = 3 * values.VALUE_COST
"""Running a piece of syntax takes about as long as reading three values."""
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign, nodes.AssignBlock, nodes.With)


class _LiteralHashes(Extension):
    """Keeps as text the `{#` of other languages, as in `${#xs[@]}`, `{#anchor}` and `{#1}`.

    Jinja would drop everything from there to the next `#}`. It is hidden from the lexer instead.
    """

    _NOT_A_COMMENT = re.compile(r"(?<=\$)\{#(?!\s)|(?<!\{)\{#(?![-\s{]|[^{}]*#\})")
    _HIDDEN = "{\udc23"
    """Half a character, which no text holds."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return self._NOT_A_COMMENT.sub(self._HIDDEN, source)

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            is_text = token.type in ("data", "string")
            yield (
                token._replace(value=token.value.replace(self._HIDDEN, "{#")) if is_text else token
            )


class _Environment(ImmutableSandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        # Filters that take an attribute's name, such as map and sort, look it up here.
        values.charge(values.VALUE_COST)
        return values.field(obj, argument, "item")


_ENVIRONMENT = _Environment(undefined=values.Missing, keep_trailing_newline=True, optimized=False)
_ENVIRONMENT.add_extension(_LiteralHashes)
_ENVIRONMENT.globals = {}
_ENVIRONMENT.tests = {**operations.TESTS}
# No template can spell a name that starts with $.
_ENVIRONMENT.filters = {
    **operations.FILTERS,
    "$field": values.field,
    "$weighed": values.weighed,
    # Taking the context stops Jinja from working out constants while compiling, unmetered.
    "$text": pass_context(lambda _context, value, name: values.text(value, name)),
    "$call": lambda _nothing, name, /, *args, **options: operations.FUNCTIONS[name](
        *args, **options
    ),
    "$calculate": operations.calculate,
    "$cut": operations.cut,
    "$iterate": operations.iterate,
    "$method": operations.call_method,
    "$object": lambda _nothing, *parts: operations.build_object(*parts),
}


def parse_template(source: str) -> nodes.Template:
    """The syntax tree of a template that uses only what is allowed."""
    tree = _parse(source, None)
    assert isinstance(tree, nodes.Template)
    return tree


def parse_expression(source: str) -> nodes.Expr:
    """The syntax tree of an expression, which may be wrapped in {{ }}."""
    source = source.strip()
    if not source.startswith("{{"):
        expression = _parse(source, "variable")
        assert isinstance(expression, nodes.Expr)
        return expression
    return sole_expression(parse_template(source)) or _fail(
        "an expression is written without {{ }}, or wholly inside one pair"
    )


def sole_expression(tree: nodes.Template) -> nodes.Expr | None:
    """The expression, if the template is one whole {{ }} (and a YAML block's last newline)."""
    match tree.body:
        case [nodes.Output(nodes=[only] | [only, nodes.TemplateData(data="\n")])]:
            return None if isinstance(only, nodes.TemplateData) else only
    return None


def is_reference(expression: nodes.Node) -> bool:
    """Whether the expression only picks out part of a variable, and so gives plain JSON."""
    while isinstance(expression, nodes.Getattr | nodes.Getitem):
        expression = expression.node
    return isinstance(expression, nodes.Name)


def path_of(expression: nodes.Node) -> tuple[str, ...] | None:
    """The names in an expression that is only names, after dots or quoted in brackets."""
    match expression:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=owner, attr=name)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(name)))
        ) if path := path_of(owner):
            return (*path, name)
    return None


def compile_tree(tree: nodes.Template | nodes.Expr) -> Template:
    """Runnable code, at the expense of the tree. An expression's assigns to RESULT."""
    if isinstance(tree, nodes.Expr):
        tree = nodes.Template([nodes.Assign(nodes.Name(RESULT, "store"), tree)])
    guarded = _Guard().visit(tree).set_lineno(1).set_environment(_ENVIRONMENT)
    try:
        return _ENVIRONMENT.from_string(guarded)
    except TemplateSyntaxError as error:
        _fail(str(error.message))
    except (SyntaxError, RecursionError):
        # Python has limits of its own, on nested loops for one.
        _fail("it is nested too deeply, or repeats an argument")


def _parse(source: str, state: str | None) -> nodes.Node:
    try:
        _count_tokens(source, state)
        parser = Parser(_ENVIRONMENT, source, state=state)
        tree = parser.parse_expression() if state else parser.parse()
        if state and not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
        _vet(tree, depth=0)
    except TemplateSyntaxError as error:
        place = f" (line {error.lineno} of the text)" if "\n" in source.strip() else ""
        _fail(f"{str(error.message).rstrip('.')}{place}")
    except RecursionError:
        _fail(f"it is nested more deeply than MAX_NESTING ({limits.MAX_NESTING})")
    except (ValueError, SyntaxError):
        _fail("a number in it cannot be read")
    return tree


def _count_tokens(source: str, state: str | None) -> None:
    most = limits.MAX_TEMPLATE_TOKENS
    if len(source) > most and any(
        islice(
            _ENVIRONMENT.lexer.tokeniter(_ENVIRONMENT.preprocess(source), None, None, state),
            most,
            None,
        )
    ):
        _fail(f"it is longer than MAX_TEMPLATE_TOKENS ({most:,})")


def _vet(node: nodes.Node, depth: int) -> None:
    if depth > limits.MAX_NESTING:
        raise RecursionError
    if objection := _objection(node):
        raise TemplateSyntaxError(objection, node.lineno or 1)
    for child in node.iter_child_nodes():
        _vet(child, depth + 1)


def _objection(node: nodes.Node) -> str | None:
    match node:
        case nodes.Stmt() if not isinstance(node, _STATEMENTS):
            return "the only tags are if, for, set, with and raw"
        case nodes.For(recursive=True):
            return "loops cannot be recursive"
        case nodes.Name(name="self"):
            return "unknown variable 'self'"
        case nodes.Filter(name=name) if name not in operations.FILTERS:
            return _unknown("filter", name, operations.FILTERS)
        case nodes.Test(name=name) if name not in operations.TESTS:
            return _unknown("test", name, operations.TESTS)
        case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args or node.dyn_kwargs:
            return "arguments cannot be unpacked with *"
        case nodes.Call(node=nodes.Getattr(attr=name)):
            known = name in operations.METHODS
            return None if known else _unknown("method", name, operations.METHODS)
        case nodes.Call(node=nodes.Name(name=name)) if name not in operations.FUNCTIONS:
            as_filter = {"len": "length", "str": "string", "sorted": "sort"}.get(name, name)
            hint = f"; write x | {as_filter}" if as_filter in operations.FILTERS else ""
            return f"unknown function {name}(){hint}"
        case nodes.Call(node=callee) if not isinstance(callee, nodes.Name):
            return "only functions and methods can be called"
        case nodes.Tuple(items=items) if any(isinstance(item, nodes.Slice) for item in items):
            return "a slice stands alone in its brackets"
    return None


def _unknown(what: str, name: str, options: Iterable[str]) -> str:
    return f"unknown {what} {name!r}{suggest(name, options)}"


def _fail(message: str) -> NoReturn:
    raise BatonError(Code.TEMPLATE_FAILED, message) from None


def _name_of(node: nodes.Node | None) -> str:
    """What to call an expression's value in a message."""
    match node:
        case nodes.Name(name=name):
            return name
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=key))
        ):
            return values.field_name(_name_of(owner), key)
        case nodes.Getitem(node=owner):
            return f"{_name_of(owner)}[...]"
        case nodes.Filter(node=nodes.Expr() as value, name=name):
            return f"({_name_of(value)} | {name})"
    return "the value"


def _through(name: str, *args: Any, options: Iterable[nodes.Keyword] = ()) -> nodes.Filter:
    first, *rest = (arg if isinstance(arg, nodes.Node) else nodes.Const(arg) for arg in args)
    return nodes.Filter(first, name, rest, list(options), None, None)


class _Guard(NodeTransformer):
    """Replaces each thing that a template does with its strict, metered counterpart."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [self._in_text(part) for part in node.nodes]
                return node
            case nodes.Filter(node=nodes.Expr() as value) if node.name in operations.TEXT_FILTERS:
                node.node = None
                self.generic_visit(node)
                node.node = self._in_text(value)
                return node
            case nodes.For():
                return self._loop(node)
            case nodes.Compare():
                self.generic_visit(node)
                return self._comparison(node)
            case nodes.CondExpr(expr2=None):
                node.expr2 = nodes.Const("")
        return self._replacement(node) or self.generic_visit(node)

    def _replacement(self, node: nodes.Node) -> nodes.Node | None:
        visit = self.visit
        match node:
            case nodes.Getitem(node=owner, arg=nodes.Slice(start=start, stop=stop, step=step)):
                bounds = (bound and visit(bound) for bound in (start, stop, step))
                return _through("$cut", visit(owner), *bounds)
            case nodes.Getattr(node=owner, attr=key) | nodes.Getitem(node=owner, arg=key):
                name = _name_of(owner)
                key = visit(key) if isinstance(key, nodes.Node) else key
                return _through("$field", visit(owner), key, name)
            case nodes.Call(node=nodes.Getattr(node=owner, attr=name)):
                arguments = (visit(owner), name, *map(visit, node.args))
                return _through("$method", *arguments, options=map(visit, node.kwargs))
            case nodes.Call(node=nodes.Name(name=name)):
                arguments = (None, name, *map(visit, node.args))
                return _through("$call", *arguments, options=map(visit, node.kwargs))
            case nodes.BinExpr() if not isinstance(node, nodes.And | nodes.Or):
                return _through("$calculate", visit(node.left), node.operator, visit(node.right))
            case nodes.Dict(items=pairs):
                parts = (visit(part) for pair in pairs for part in (pair.key, pair.value))
                return _through("$object", None, *parts)
            case nodes.Tuple(items=items, ctx="load"):
                return nodes.List([visit(item) for item in items])
        return None

    def _in_text(self, part: nodes.Expr) -> nodes.Expr:
        if isinstance(part, nodes.TemplateData):
            return part
        name = _name_of(part)
        return _through("$text", self.visit(part), name)

    def _loop(self, loop: nodes.For) -> nodes.For:
        cost_each = sum(
            len(node.data) if isinstance(node, nodes.TemplateData) else _LOOP_NODE_COST
            for node in loop.find_all(nodes.Node)
        )
        name = _name_of(loop.iter)
        self.generic_visit(loop)
        loop.iter = _through("$iterate", loop.iter, cost_each, name)
        return loop

    def _comparison(self, comparison: nodes.Compare) -> nodes.Compare:
        comparison.expr = _through("$weighed", comparison.expr)
        for operand in comparison.ops:
            operand.expr = _through("$weighed", operand.expr)
        return comparison
