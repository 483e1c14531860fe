"""In a worker process jobs take turns, so each gets the real environment, folder and so on.

What a job has changed is put aside while another runs. What an import changes holds for all. The
functions that change a setting report to the switcher first, so most jobs cost nothing here.
"""

import functools
import itertools
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle._pickling.prepared import change_environment
from treadle._worker_state import OUTSIDE_JOBS, STATE, State
from treadle_host.folders import enter_folder
from treadle_host.imports import is_importing

from .. import hooks

_unsetenv, _umask = os.unsetenv, os.umask


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    follows_imports: bool = True


class _Variable(NamedTuple):
    """One of the environment's. It serves as a _Setting."""

    name: bytes
    follows_imports: bool = True

    def read(self) -> bytes | None:
        return os.environb.get(self.name)

    def write(self, value: bytes | None) -> None:
        change_environment({self.name: value})
        if value is None:
            _unsetenv(self.name)  # It may have been set behind the back of `os.environ`.
        if self.name == b"TZ":
            time.tzset()


class Switcher:
    def __init__(self) -> None:
        self._active = OUTSIDE_JOBS
        self._common: dict[_Setting | _Variable, Any] = {}
        """The other jobs' values of the settings that the active one has changed."""
        self._before_imports: dict[_Setting | _Variable, Any] = {}
        """The active one's own values of those that an import has touched since."""
        self._is_switching = False

    def switch_to(self, state: State) -> None:
        if state is self._active:
            return
        earlier, self._active = self._active, state
        if not self._common and self not in state:
            return
        self._is_switching = True
        try:
            for setting in list(self._before_imports):
                self._share_imported(setting)
            common, self._common = self._common, {}
            if common:
                earlier[self] = {setting: setting.read() for setting in common}
            for setting, value in common.items():
                setting.write(value)
            for setting, value in state.get(self, {}).items():
                self._common[setting] = setting.read()
                setting.write(value)
        finally:
            self._is_switching = False

    def environment_changes(self) -> dict[bytes, bytes | None]:
        return {it.name: it.read() for it in self._common if isinstance(it, _Variable)}

    def patches(self) -> hooks.Patches:
        return {
            "os": self._patch_os,
            "sys": self._patch_sys,
            "csv": self._patch_csv,
            "signal": self._patch_signal,
            "socket": self._patch_socket,
            "warnings": self._patch_warnings,
            "locale": self._patch_locale,
            "random": self._patch_random,
            "numpy": self._patch_numpy,
            "numpy.random.mtrand": self._patch_numpy_random,
        }

    def _watch(self, module: Any, names: str, setting: _Setting | None) -> None:
        """Those functions change `setting`; or else the variable that they are given."""
        for name in filter(vars(module).__contains__, names.split()):
            hooks.replace(module, name, self._reporting(getattr(module, name), setting))

    def _reporting(self, change: Callable[..., Any], setting: _Setting | None) -> Any:
        def report_and_change(*args: Any, **kwargs: Any) -> Any:
            if not self._is_switching and (setting or args):
                self._before_change(setting or _Variable(os.fsencode(args[0])))
            return change(*args, **kwargs)

        return report_and_change

    def _before_change(self, setting: _Setting | _Variable) -> None:
        self._is_switching = True  # Reading a setting may call what changes it.
        try:
            if setting.follows_imports and (is_importing() or STATE.get() is OUTSIDE_JOBS):
                if setting in self._common and setting not in self._before_imports:
                    self._before_imports[setting] = setting.read()
            elif setting in self._before_imports:
                self._share_imported(setting)
            elif setting not in self._common:
                self._common[setting] = setting.read()
                self._active.setdefault(
                    self, {}
                )  # So a lane sees that its task has left something.
        finally:
            self._is_switching = False

    def _share_imported(self, setting: _Setting | _Variable) -> None:
        before = self._before_imports.pop(setting)
        self._common[setting] = _with_change(self._common[setting], before, setting.read())

    def _patch_os(self, module: Any) -> None:
        self._watch(module, "putenv unsetenv", None)
        self._watch(module, "chdir fchdir", _Setting(_folder, enter_folder))
        self._watch(module, "umask", _Setting(_read_umask, _umask))

    def _patch_sys(self, module: Any) -> None:
        for name in ("recursionlimit", "_int_max_str_digits"):
            self._watch_pair(module, name)

    def _patch_socket(self, module: Any) -> None:
        self._watch_pair(module, "defaulttimeout")

    def _watch_pair(self, module: Any, name: str) -> None:
        if read := getattr(module, f"get{name}", None):
            self._watch(module, f"set{name}", _Setting(read, getattr(module, f"set{name}")))

    def _patch_csv(self, module: Any) -> None:
        access = module.field_size_limit
        self._watch(module, "field_size_limit", _Setting(access, access))

    def _patch_signal(self, module: Any) -> None:
        read = functools.partial(module.getitimer, module.ITIMER_REAL)
        write = functools.partial(module.setitimer, module.ITIMER_REAL)
        self._watch(module, "alarm setitimer", _Setting(read, lambda it: write(*it)))

    def _patch_warnings(self, module: Any) -> None:
        filters = _Setting(lambda: list(warnings.filters), _set_filters)
        self._watch(module, "_add_filter resetwarnings", filters)

    def _patch_locale(self, module: Any) -> None:
        names = ("COLLATE", "CTYPE", "MESSAGES", "MONETARY", "NUMERIC", "TIME")
        categories = [getattr(module, f"LC_{name}") for name in names]

        def read() -> dict[int, str]:
            return {it: module._setlocale(it) for it in categories}

        def write(locales: dict[int, str]) -> None:
            for category, name in locales.items():
                module._setlocale(category, name)

        self._watch(module, "setlocale", _Setting(read, write))

    def _patch_random(self, module: Any) -> None:
        # If a module's seed held for all, every process would draw the same numbers.
        generator = _Setting(module.getstate, module.setstate, follows_imports=False)
        self._watch(module, "seed setstate", generator)

    def _patch_numpy_random(self, module: Any) -> None:
        generator = module._rand
        set_bits = vars(module).get("set_bit_generator", lambda bits: None)

        def write(value: tuple[Any, Any]) -> None:
            set_bits(value[0])
            generator.set_state(value[1])

        def read() -> tuple[Any, Any]:
            return generator._bit_generator, generator.get_state(legacy=False)

        setting = _Setting(read, write, follows_imports=False)
        self._watch(module, "seed set_state set_bit_generator", setting)

    def _patch_numpy(self, module: Any) -> None:
        """Later versions keep these in context variables."""
        if module.__version__ < "2.1":
            printing = _Setting(module.get_printoptions, lambda it: module.set_printoptions(**it))
            self._watch(module, "set_printoptions", printing)
        if module.__version__ < "2":
            self._watch(module, "seterr", _Setting(module.geterr, lambda it: module.seterr(**it)))
            self._watch(module, "seterrcall", _Setting(module.geterrcall, module.seterrcall))


def _with_change(value: Any, before: Any, after: Any) -> Any:
    """`value`, with only what has changed from `before` to `after`."""
    if isinstance(after, dict):
        return value | {key: it for key, it in after.items() if it != before.get(key)}
    if isinstance(after, list):
        first = list(itertools.takewhile(lambda it: it not in before, after))
        last = [it for it in after[len(first) :] if it not in before]
        return first + [it for it in value if it not in first + last] + last
    return value if after == before else after


def _read_umask() -> int:
    _umask(mask := _umask(0o77))
    return mask


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    vars(warnings)["filters"].extend(filters)
