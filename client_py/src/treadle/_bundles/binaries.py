"""Keeps compiled code that the other side cannot load out of a bundle."""

from collections.abc import Sequence

from treadle._errors import SerializationError
from treadle.v1.service_pb2 import Environment

from .files import BINARY_ENDINGS, File

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21, "riscv64": 243}


def without_foreign_binaries(files: Sequence[File], environment: Environment) -> list[File]:
    """Such a file is dropped if its module is also there in a form that fits; or else refused."""
    for file in foreign_binaries(files, environment):
        raise SerializationError(
            f"cannot ship {file.path}: it is a binary for another platform or Python than the "
            f"daemon's, whose modules end in {environment.extension_suffixes[0]}. Install its "
            f"package there, and pass exclude=[{file.name.parts[0].partition('.')[0]!r}]"
        )
    return [file for file in files if not _is_foreign(file, environment)]


def foreign_binaries(files: Sequence[File], environment: Environment) -> list[File]:
    """Those whose module is there in no form that fits."""
    foreign = [file for file in files if _is_foreign(file, environment)]
    kept = (file for file in files if foreign and file not in foreign)
    modules = {_module_of(file) for file in kept if file.name.suffix in (".py", ".so")}
    return [file for file in foreign if _module_of(file) not in modules]


def _is_foreign(file: File, environment: Environment) -> bool:
    return file.name.name.endswith(BINARY_ENDINGS) and not _fits(file, environment)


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
