"""The pickler."""

import sys
import types
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
from cloudpickle.cloudpickle import _get_cell_contents, _should_pickle_by_reference, subimport

from . import classes, code, identity, mapped_arrays, namespaces, standard
from .imports import RELATIVE, Submodule, imports_of, submodules_used
from .shared import Needs, PutIds, Shared, Snapshot


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self,
        file: IO[bytes],
        target: str | None = None,
        needs: Needs | None = None,
        *,
        versions: namespaces.Versions | None = None,
        is_job_input: bool = False,
        pins_classes: bool = False,
        put_ids: PutIds | None = None,
        buffer_callback: Callable[[Any], object] | None = None,
    ) -> None:
        """`target` is the version of the Python that will load it, if that is known. `needs` is
        added to. For `versions` and `is_job_input`, see `namespaces`; for `pins_classes`,
        `identity`. `put_ids` take the place of each Shared's own, which differs from process to
        process."""
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self._foreign_target = None if target == code.PYTHON_VERSION else target
        self._needs = needs
        self._needs_added: Needs | None = None
        self._put_ids = put_ids
        self._modules = None if needs is None else needs.modules
        self._pins_classes = pins_classes
        self._maps_buffers = buffer_callback is not None
        self._versions = versions
        self._is_job_input = is_job_input
        self._script = None if versions is None else versions.script
        self._shares_files = None if versions is None else versions.shares_files
        self._guards_files = versions is None and needs is not None
        self._script_globals: set[str] = set()  # Those that are in the pickle.

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is types.CodeType:
            return code.reduce(obj, self._foreign_target)
        if kind is Snapshot:
            if self._needs is not None and obj.needs is not self._needs_added:
                self._needs.add(obj.needs)
                self._needs_added = obj.needs
            return obj.load, (obj.data,)
        if self._script is not None and (reduction := self._reduce_by_name(obj)):
            return reduction
        if self._shares_files is not None and mapped_arrays.mapping_of(obj) is not None:
            return mapped_arrays.reduce(obj, is_on_this_host=self._shares_files)
        if self._guards_files and mapped_arrays.mapping_of(obj) is not None:
            return mapped_arrays.reduce(obj, is_on_this_host=False)
        if self._maps_buffers and _is_array_of_times(obj):
            return kind.view, (obj.view("i8"), obj.dtype)  # NumPy gives out no buffer of these.
        if kind is Shared and self._needs is not None:
            self._needs.add(obj._needs)
            self._needs.shared[obj._blob_id] = obj
            return obj._reduce(self._put_ids)
        elif self._pins_classes and issubclass(kind, type):
            identity.pin(obj)
        reduction = standard.reduce(obj) if kind.__name__ in standard.KINDS else NotImplemented
        if reduction is NotImplemented:
            reduction = super().reducer_override(obj)
        if reduction is NotImplemented:
            if self._modules is not None:
                _note_reference(obj, self._modules)
            if kind is types.ModuleType and _should_pickle_by_reference(obj):
                # A pickle tells equal strings from identical ones, and which a module's name is
                # depends on who first imported it. A request id needs the same bytes each time.
                return subimport, (sys.intern(obj.__name__),)
        elif issubclass(kind, type) and len(reduction) > 2:
            return classes.reduce(obj, reduction, self._versions)
        return reduction

    def _reduce_by_name(self, obj: Any) -> Any:
        """None unless the workers' import of the script has made it too."""
        if isinstance(obj, type | types.FunctionType):
            module, name = obj.__module__, obj.__qualname__
        else:
            own = _own_attributes(obj) if callable(obj) else {}
            module, name = own.get("__module__", ""), own.get("__qualname__", "")
        if not (module == "__main__" and self._script and self._script.provides(obj, name)):
            return None
        return namespaces.make_from_script, (name, *self._globals_for(name.partition(".")[0]))

    def _globals_for(self, user: str | types.CodeType) -> tuple[dict[str, Any], dict[str, int]]:
        assert self._script is not None
        assert self._versions is not None
        names = self._script.changing_globals(user) - self._script_globals
        self._script_globals |= names
        return self._versions.of_script(names)

    def _dynamic_function_reduce(self, function: types.FunctionType) -> Any:
        try:
            reduction = super()._dynamic_function_reduce(function)
        except NameError:
            # From 3.14 on, annotations may name what only a type checker has imported.
            reduction = super()._dynamic_function_reduce(_without_annotations(function))
        _add_submodules(function, reduction[2][1])
        if self._foreign_target:
            # No source can spell what a tool such as pytest has added to the bytecode.
            names = reduction[2][1]["__globals__"]
            for name in [name for name in names if not name.isidentifier()]:
                del names[name]
        if self._modules is not None:
            imported = imports_of(function.__code__)
            self._modules |= imported - {RELATIVE}
            if RELATIVE in imported and (package := function.__globals__.get("__package__")):
                self._modules.add(package)
            self._modules.update(it.name for it in reduction[2][1]["_cloudpickle_submodules"])
        if self._script is not None and function.__globals__ is self._script.names:
            return namespaces.amend_for_script(reduction, *self._globals_for(function.__code__))
        if self._versions is not None and self._versions.shares_globals:
            return namespaces.amend(reduction, self._versions)
        if self._is_job_input and namespaces.is_of_a_module(function):
            return namespaces.amend(reduction, None)
        return reduction


def _add_submodules(function: types.FunctionType, state: dict[str, Any]) -> None:
    """cloudpickle looks only at the outermost code, and only in globals and cells."""
    held = [
        *state["__globals__"].values(),
        *map(_get_cell_contents, function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]
    found = state["_cloudpickle_submodules"]
    for module in submodules_used(function.__code__, held):
        if module not in found and _should_pickle_by_reference(module):
            found.append(module)
    found[:] = [Submodule(module.__name__) for module in found]


def _is_array_of_times(obj: Any) -> bool:
    return (
        type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None) and obj.dtype.kind in "mM"
    )


def _note_reference(obj: object, modules: set[str]) -> None:
    if isinstance(obj, types.ModuleType):
        name = obj.__name__ if _should_pickle_by_reference(obj) else None
    elif isinstance(obj, type | types.FunctionType | types.BuiltinFunctionType):
        name = obj.__module__
    else:
        # A wrapper, such as a cached function, may pickle as its name. So may an instance, such as
        # pandas' NA; and its class may be named only through a compiled function.
        name = _own_attributes(obj).get("__module__") if callable(obj) else None
        if name is None and type(obj).__module__ not in modules and _has_own_reduction(type(obj)):
            name = type(obj).__module__
    if isinstance(name, str):
        modules.add(name)


def _has_own_reduction(kind: Any) -> bool:
    """Unless it is a class that travels by value, or that no module offers."""
    if kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__:
        return False
    module = sys.modules.get(kind.__module__)
    return getattr(module, "__spec__", None) is not None and _should_pickle_by_reference(kind)


def _own_attributes(obj: object) -> Any:
    try:
        return object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}


def _without_annotations(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy
