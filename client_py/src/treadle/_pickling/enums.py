"""Enums that travel by value. Their members arrive as they are, without being constructed again."""

import enum
import types
from typing import Any

Attributes = dict[str, Any]


def describe(cls: type[enum.Enum]) -> tuple[Any, ...]:
    """The arguments of make_enum()."""
    kind = cls._member_type_  # type: ignore[attr-defined]
    raw = getattr(kind, "__getnewargs__", None) if kind.__module__ == "builtins" else None
    members = {name: member.value for name, member in cls.__members__.items()}
    # A __new__ of the user's may give a member another value than it is made from.
    by_hand = (raw or kind is object) and any(
        "__new_member__" in vars(it) and it.__module__ != "enum" for it in cls.__mro__
    )
    if by_hand:
        members = {name: (value, raw(cls[name]) if raw else ()) for name, value in members.items()}
    return cls.__name__, cls.__qualname__, cls.__bases__, members, kind if by_hand else None


def make_enum(
    name: str, qualified_name: str, bases: tuple[type, ...], members: Attributes, kind: Any
) -> type:
    def new(cls: type, value: object, raw: tuple[Any, ...]) -> object:
        member = kind.__new__(cls, *raw)
        member._value_ = value
        return member

    def fill(body: Attributes) -> None:
        by_hand = {"__new__": new, "__init__": lambda *_: None} if kind else {}
        for key, value in {"__qualname__": qualified_name, **by_hand, **members}.items():
            body[key] = value

    cls = types.new_class(name, bases, exec_body=fill)
    if kind:
        del cls.__init__  # type: ignore[misc]
        cls.__new_member__ = staticmethod(new)  # type: ignore[attr-defined]
    return cls


def members_attributes(cls: type[enum.Enum]) -> dict[str, Attributes]:
    return {
        name: {k: v for k, v in vars(member).items() if not (k[0] == k[-1] == "_")}
        for name, member in cls.__members__.items()
    }


def own_attributes(cls: type[enum.Enum], attributes: Attributes) -> Attributes:
    """Without the members, and what the enum module keeps for them."""
    return {
        name: value
        for name, value in attributes.items()
        if name not in (*cls.__members__, "__new_member__", "__init__")
        and (name == "_missing_" or not _is_sunder(name))
    }


def _is_sunder(name: str) -> bool:
    return len(name) > 2 and name[0] == name[-1] == "_" and name[1] != "_"
