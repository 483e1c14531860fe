"""Lists the files that a package, or an entry of `include=`, brings to a bundle."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from treadle._errors import SerializationError
from treadle._pickling.compiling import quietly
from treadle._pickling.imports import imports_of

from .loaded import IMPORTS
from .modules import autoreloaded_cell
from .stamps import Stamps

BINARY_ENDINGS = (".so", ".pyd", ".dll", ".dylib")

_IMPORT = re.compile(rb"""\b(?:from|import|import_module|__import__)\b[\s("'\\]+([^\n;#]*)""")


class File:
    """Read once, when it is first needed."""

    def __init__(self, path: Path, name: PurePosixPath) -> None:
        self.path = path
        self.name = name
        """Its path in the bundle."""
        status = path.stat()
        self.size = status.st_size
        self.is_executable = bool(status.st_mode & 0o100)
        self._stamps = Stamps()
        self._stamps.add([path])

    @property
    def module(self) -> str:
        """The name by which it is imported, if it is a module."""
        return ".".join(self.name.with_suffix("").parts).removesuffix(".__init__")

    def is_like(self, later: "File") -> bool:
        if (self.size, self.is_executable) != (later.size, later.is_executable):
            return False
        return self._stamps.hold() or ("data" in vars(self) and self.data == later.data)

    @functools.cached_property
    def data(self) -> bytes:
        """For a module that this process has imported, the text that it loaded."""
        may_be_patched = autoreloaded_cell() is not None
        if loaded := IMPORTS.text_of(self.module, str(self.path), may_be_patched=may_be_patched):
            if loaded.text is None:
                raise SerializationError(
                    f"cannot ship {self.path}: it has been edited since this process imported it. "
                    f"Call importlib.reload({self.module}), or start the process again"
                )
            return loaded.text
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise SerializationError(f"cannot ship {self.path}: {error.strerror}") from error

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        """The top-level modules that it imports, among other words. Far quicker than `imports`."""
        if self.name.suffix != ".py":
            return frozenset()
        statements = b" ".join(
            _IMPORT.findall(self.data.replace(b"\\\n", b" ").replace(b"\r", b"\n"))
        )
        return frozenset(re.findall(r"\w+", statements.decode(errors="replace")))

    @functools.cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(name.partition(".")[0] for name in self.modules)

    @functools.cached_property
    def modules(self) -> frozenset[str]:
        """Those that it imports, by their whole names."""
        try:
            with quietly():
                code = compile(self.data, self.path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return self.mentions  # It may be meant for the engine's Python alone.
        return imports_of(code)


class Lister:
    def __init__(self, exclude: Sequence[str]) -> None:
        self._exclude = exclude

    def excludes(self, path: Path, name: PurePosixPath) -> bool:
        """Whether a pattern fits it, or a folder that holds it in the bundle."""
        places = zip((path, *path.parents), (name, *name.parents[:-1]), strict=False)
        return any(_fits(pattern, *place) for place in places for pattern in self._exclude)

    def list(
        self,
        path: Path,
        name: PurePosixPath,
        *,
        code_only: bool,
        stamps: Stamps | None = None,
        above: tuple[Path, ...] = (),
    ) -> Iterator[File]:
        """It follows links, though not in a circle, and leaves out what is hidden in a folder."""
        if self.excludes(path, name):
            return
        if stamps is not None:
            stamps.add([path])
        if path.is_file():
            if not code_only or path.name.endswith((".py", *BINARY_ENDINGS)):
                yield File(path, name)
        elif path.is_dir() and (real := path.resolve()) not in above:
            for entry in sorted(path.iterdir()):
                if _belongs(entry, code_only=code_only):
                    yield from self.list(
                        entry,
                        name / entry.name,
                        code_only=code_only,
                        stamps=stamps,
                        above=(*above, real),
                    )


def _fits(pattern: str, path: Path, name: PurePosixPath) -> bool:
    forms = [name.name, str(name)]
    if not pattern.startswith("*"):  # "*.log" does not mean the module app.log.
        forms.append(".".join((*name.parent.parts, name.name.partition(".")[0])))
    return fnmatch.fnmatchcase(str(path), os.path.abspath(pattern)) or any(
        fnmatch.fnmatchcase(form, pattern.rstrip("/")) for form in forms
    )


def _belongs(entry: Path, *, code_only: bool) -> bool:
    if entry.name.startswith(".") or entry.name == "__pycache__":
        return False
    if not entry.is_dir():
        return True
    is_environment = (entry / "pyvenv.cfg").exists() or (entry / "conda-meta").exists()
    importable = entry.name.isidentifier() and entry.name != "node_modules"
    return not is_environment and (importable or not code_only)
