"""Decoding output that a later release may have written."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

Output = TypeVar("Output", bound=Struct)


def tolerant_decoder(kind: type[Output]) -> Callable[[bytes | None], Output]:
    """Decodes `kind`, keeping as text any value that its literals lack. It raises `ValueError` for other records."""
    strict, loose = msgspec.json.Decoder(kind).decode, msgspec.json.Decoder(_loosened(kind)).decode

    def decode(value: bytes | None) -> Output:
        try:
            try:
                return strict(value or b"")
            except msgspec.ValidationError:
                return kind(**msgspec.structs.asdict(loose(value or b"")))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    return decode


def _loosened(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return type(arguments[0])
    if origin is Annotated:
        return _loosened(arguments[0])
    if origin in (Union, UnionType):
        return reduce(or_, map(_loosened, arguments))
    if origin is not None:
        return origin[tuple(map(_loosened, arguments))]
    if isinstance(hint, type) and issubclass(hint, Struct):
        fields = [(field.name, _loosened(field.type), _default(field)) for field in msgspec.structs.fields(hint)]
        return msgspec.defstruct(hint.__name__, fields, bases=(hint,))
    return hint


def _default(field: msgspec.structs.FieldInfo) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
