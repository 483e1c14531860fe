"""Makes a folder that holds the whole server, needs only glibc, and works wherever it is put.

Usage: assemble.py BUILD TARGET, run by the server environment's Python. TARGET is a Python prefix
with the daemon in it. It has no links, since a wheel cannot hold any.
"""

import compileall
import json
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from os.path import relpath
from pathlib import Path

ENV = Path(sys.prefix)
STDLIB = Path(sysconfig.get_path("stdlib"))
PYTHON = Path("bin/python3.14t")
PROCESS_FOLDER = Path("lib/treadle-process")
# What jobs may import besides the standard library. Whatever else the environment has stays out.
DISTRIBUTIONS = ("numpy", "pip", "pyarrow")
# Of no use without a screen or a terminal, or of use only to CPython's own tests and build.
LEFT_OUT = (
    *("__pycache__", "site-packages", "config-*", "*.orig", "*conda*", "test", "_test*", "_xx*"),
    *("xx*", "idlelib", "turtle*", "tkinter", "_tkinter*", "readline.*.so"),
)
HEADER_ONLY = ("cli11", "cpp-httplib", "nlohmann_json", "pybind11", "xxhash")
GLIBC = re.compile(r"(linux-vdso|ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv|mvec))\.so.*")


def copy_files(build: Path, target: Path) -> list[Path]:
    """Returns some of the files that it took from the environment: one from each package."""
    (target / "bin").mkdir(parents=True)
    for program in ("treadled", "treadle-engine", PYTHON.name):
        shutil.copy(build / "bin" / program, target / "bin")
    ignore = shutil.ignore_patterns
    shutil.copytree(build / "lib/treadle", target / "lib/treadle", ignore=ignore("__pycache__"))
    shutil.copytree(build / "lib/treadle-lane", target / "lib/treadle-lane")
    shutil.copytree(STDLIB, target / STDLIB.relative_to(ENV), ignore=ignore(*LEFT_OUT))
    headers = Path(sysconfig.get_path("include"))
    shutil.copytree(headers, target / headers.relative_to(ENV))
    for name in DISTRIBUTIONS:
        for file in metadata.files(name) or ():
            if not {"..", "__pycache__", "tests", "direct_url.json", "src"} & set(file.parts):
                copy = target / Path(file.locate()).relative_to(ENV)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), copy)
    (licence,) = (it for it in metadata.files("isal") or () if it.parent.name == "licenses")
    (target / "share/licenses/isal").mkdir(parents=True)
    shutil.copy(licence.locate(), target / "share/licenses/isal")
    packages = (*DISTRIBUTIONS, "cloudpickle", "tblib")
    return [ENV / PYTHON, *(STDLIB / "site-packages" / name / "__init__.py" for name in packages)]


def files_in(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.rglob("*")) if path.is_file())


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def find_libraries(build: Path, target: Path) -> dict[str, Path]:
    """Those that its binaries need, at any depth, by the names that they ask for."""
    needed: dict[str, Path] = {}
    variables = {"LD_LIBRARY_PATH": str(ENV / "lib")}  # A wheel expects the system's libstdc++.
    for binary in filter(is_binary, files_in(target)):
        place = binary.relative_to(target)
        original = (build / place if (build / place).exists() else ENV / place).resolve()
        listing = subprocess.check_output(["/usr/bin/ldd", original], text=True, env=variables)
        for name, found in re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
            library = Path(found).resolve()
            if GLIBC.fullmatch(Path(name).name) or library.is_relative_to(STDLIB):
                continue
            if not library.is_relative_to(ENV):
                sys.exit(f"{place} needs {name} ({found}), which is not the environment's")
            needed[name] = library
    return needed


def copy_libraries(needed: dict[str, Path], target: Path) -> list[str]:
    """Each once, though OpenBLAS has three names. Returns patchelf's options to use the one."""
    options = []
    for name, library in needed.items():
        own_name = tool("patchelf", "--print-soname", library).strip()
        shutil.copy(library, target / "lib" / own_name)
        if name != own_name:
            options += ["--replace-needed", name, own_name]
    return options


def relink(binary: Path, target: Path, renaming: list[str]) -> None:
    tool("strip", "--strip-unneeded", binary)
    own = [
        it for it in tool("patchelf", "--print-rpath", binary).strip().split(":") if it == "$ORIGIN"
    ]
    search_path = ":".join([*own, "$ORIGIN/" + relpath(target / "lib", binary.parent)])
    tool("patchelf", "--force-rpath", "--set-rpath", search_path, binary)
    if renaming:
        tool("patchelf", *renaming, binary)


def forget_environment(path: Path) -> None:
    """On another machine its folder may be anybody's to make, and to put a library in."""
    contents, prefix = path.read_bytes(), bytes(ENV)
    if prefix not in contents:
        return

    def repoint(text: bytes) -> bytes:
        # So certificates, time zones and terminals are the host's.
        return text.replace(prefix + b"/ssl", b"/etc/ssl").replace(prefix, b"/usr")

    if is_binary(path):
        string = re.compile(re.escape(prefix) + rb"[^\0]*")
        path.write_bytes(string.sub(lambda it: repoint(it[0]).ljust(len(it[0]), b"\0"), contents))
    else:
        path.write_bytes(repoint(contents))


def tool(name: str, *arguments: str | Path) -> str:
    return subprocess.check_output([ENV / "bin" / name, *arguments], text=True)


def credit(taken: list[Path], target: Path) -> None:
    """Copies the licences of the packages that those files came from."""
    names = {str(path.relative_to(ENV)) for path in taken}
    notices = []
    for record in sorted((ENV / "conda-meta").glob("*.json")):
        package = json.loads(record.read_bytes())
        if names.isdisjoint(package["files"]) and package["name"] not in HEADER_ONLY:
            continue
        notices.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, target / "share/licenses" / package["name"])
        for text in (name for name in package["files"] if name.startswith("share/licenses/")):
            (target / text).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ENV / text, target / text)
    (target / "share/licenses").mkdir(parents=True, exist_ok=True)
    (target / "share/licenses/PACKAGES").write_text("".join(notices))


def main(build: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    taken = copy_files(build, target)
    needed = find_libraries(build, target)
    renaming = copy_libraries(needed, target)
    for path in files_in(target):
        if is_binary(path):
            relink(path, target, renaming)
        forget_environment(path)
    # Its libraries are its own, so it comes after the relinking.
    for path in files_in(shutil.copytree(build / PROCESS_FOLDER, target / PROCESS_FOLDER)):
        forget_environment(path)
    credit([*taken, *needed.values()], target)
    (target / "share/treadle").mkdir()
    shutil.copy(Path(__file__).parent.parent / "treadle.service", target / "share/treadle")
    # By hash, since installers do not keep files' times; and the folder may be read-only.
    mode = py_compile.PycInvalidationMode.CHECKED_HASH
    if not compileall.compile_dir(
        target / "lib", quiet=1, workers=0, stripdir=target, invalidation_mode=mode
    ):
        sys.exit("some modules do not compile")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
