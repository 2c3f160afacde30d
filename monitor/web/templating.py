"""Jinja, set up for a report's tens of thousands of pages.

Jinja passes each value, lookup and call through a general layer, which takes much of the time. These templates need
none of it, so they are compiled without, and read as Python does: `a.b` is an attribute, `a[b]` is an item, and a
function is given nothing but its arguments.
"""

import operator
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template, nodes
from jinja2.compiler import CodeGenerator, Frame
from markupsafe import Markup, escape

from monitor.terminal import printable


def _html(value: object) -> str:
    """Control and direction characters in a name are spelled out, so that one name cannot pass for another."""
    if type(value) is str:
        text = printable(value)
        return escape(text) if "&" in text or "<" in text or ">" in text or '"' in text or "'" in text else text
    if type(value) is Markup:
        return value
    return str(value) if type(value) in (int, float) else escape(value)


class _Compiler(CodeGenerator):
    # Without these two hooks, which Jinja's own native compiler uses too, `finalize` and `autoescape` do the same.
    def _output_child_pre(self, *_: object, **__: object) -> None:
        self.write("environment.finalize(")

    def _output_child_post(self, *_: object, **__: object) -> None:
        self.write(")")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self.visit(node.node, frame)
        self.write(f".{node.attr}")

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        self.visit(node.node, frame)
        self.write("[")
        self.visit(node.arg, frame)
        self.write("]")

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        self.write("environment.call(")
        self.visit(node.node, frame)
        self.signature(node, frame, {"caller": "caller"} if forward_caller else None)
        self.write(")")


class _Environment(Environment):
    code_generator_class = _Compiler
    call = operator.call


environment = _Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_html,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


@cache
def template(name: str) -> Template:
    found = environment.get_template(f"{name}.html")
    found.globals = dict(found.globals)  # they are copied for each page, and a chain of maps is slow to copy
    return found
