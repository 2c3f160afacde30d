"""Templates are compiled in a way of their own, which must escape as Jinja does."""

import pytest
from jinja2 import Environment, UndefinedError

from monitor.terminal import printable
from monitor.web.templating import environment
from tests.web.pages import MARKUP

SOURCE = """{% macro bold(text) %}<b title="{{ text }}">{{ text }}</b>{% endmacro -%}
{{ value }} {{ bold(value) }} {{ bold(bold(text=value)) }} {{ [value][0] }} {{ value if false }} {{ "<i>" }}"""


@pytest.mark.parametrize("value", [*"<>&\"'a\n\u202e", MARKUP, [MARKUP], 7, 0.5, True, None])
def test_values_are_escaped_once_and_as_jinja_would(value):
    plain = Environment(autoescape=True, finalize=lambda each: printable(each) if type(each) is str else each)
    assert environment.from_string(SOURCE).render(value=value) == plain.from_string(SOURCE).render(value=value)


@pytest.mark.parametrize("source", ["{{ absent }}", "{{ absent.a }}", "{{ absent[0] }}", "{{ absent() }}"])
def test_a_name_that_is_not_given_is_an_error(source):
    with pytest.raises(UndefinedError):
        environment.from_string(source).render()
