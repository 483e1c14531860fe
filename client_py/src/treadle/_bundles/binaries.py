"""Keeps compiled code that the other side cannot load out of a bundle."""

from collections.abc import Iterable

from treadle._errors import SerializationError
from treadle.v1.service_pb2 import Environment

from .files import BINARY_ENDINGS, File

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21, "riscv64": 243}


def without_foreign_binaries(files: Iterable[File], environment: Environment) -> list[File]:
    """Such a file is dropped if its module is also there in a form that fits; or else refused."""
    kept: list[File] = []
    foreign: list[File] = []
    for file in files:
        is_foreign = file.name.name.endswith(BINARY_ENDINGS) and not _fits(file, environment)
        (foreign if is_foreign else kept).append(file)
    modules = {_module_of(file) for file in kept if file.name.suffix in (".py", ".so")}
    for file in foreign:
        if _module_of(file) not in modules:
            raise SerializationError(
                f"cannot ship {file.path}: it is a binary for another platform or Python than the "
                f"daemon's, whose modules end in {environment.extension_suffixes[0]}. Install its "
                f"package there, and pass exclude=[{file.name.parts[0].partition('.')[0]!r}]"
            )
    return kept


def _module_of(file: File) -> object:
    return file.name.parent, file.name.name.partition(".")[0]


def _fits(file: File, environment: Environment) -> bool:
    ending = "." + file.name.name.partition(".")[2]
    is_tagged = ending.startswith((".cpython-", ".abi", ".pypy"))
    if is_tagged and ending not in environment.extension_suffixes:
        return False
    machine = int.from_bytes(file.data[18:20], "little")
    return (
        file.data[:4] == b"\x7fELF" and _ELF_MACHINES.get(environment.machine, machine) == machine
    )
