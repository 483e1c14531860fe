"""Workers share modules without counting references, and jobs notice nothing of it."""

import gc
import importlib
import itertools
import re
import sys
import textwrap
import threading
import weakref
from pathlib import Path

from tests.engine.core.sharing.modules import Modules, await_immortal, on_two_threads

DEFINITIONS = r"""
    import collections, dataclasses, decimal, enum, re

    WORD = re.compile(r"(?P<word>\w+)")
    CENT = decimal.Decimal("0.01")
    STOP = frozenset({"a b", "c d"})
    Pair = collections.namedtuple("Pair", "left right")

    class Size(enum.Enum):
        SMALL = 1.5

    @dataclasses.dataclass(frozen=True)
    class Row:
        size: Size

    def first(text, match=WORD.match):
        return Pair(match(text)["word"], Row(Size(1.5)).size.name)
"""

RESOURCES = """
    import weakref

    ended = []

    class Resource:
        def __init__(self, name):
            self.name = name
        def __del__(self):
            ended.append(self.name)

    class Plain:
        pass

    class Slotted:
        __slots__ = ("held",)

    def holding(holder, name):
        holder.held = Resource(name)
        return holder

    def closure(resource):
        return lambda: resource

    direct = Resource("direct")
    in_dict = {"key": [Resource("in_dict")]}
    in_tuple = (1, Resource("in_tuple"))
    in_frozenset = frozenset([Resource("in_frozenset")])
    in_instance = holding(Plain(), "in_instance")
    in_slot = holding(Slotted(), "in_slot")
    in_attribute = holding(lambda: None, "in_attribute")
    in_closure = closure(Resource("in_closure"))
    in_default = lambda resource=Resource("in_default"): None
    in_method = [Resource("in_method")].append
    watched = Plain()
    weakref.finalize(watched, ended.append, "watched")
"""


def test_what_a_running_job_imports_loses_its_counts_and_still_works(inside):
    def job(modules):
        import json

        it = modules.load(DEFINITIONS)
        values = it.WORD, it.CENT, it.STOP, it.Pair, it.Pair.left, it.Size.SMALL, it.Row, it.first
        await_immortal(*values, re.Match, json._default_encoder, json.decoder.WHITESPACE)
        gc.collect()
        return tuple(it.first("one two")), json.dumps([1])

    assert inside(job) == (("one", "SMALL"), "[1]")


def test_a_module_outlives_the_thread_that_imported_it(inside):
    def job(modules):
        def load():
            with (
                turn
            ):  # Python's list of a folder's files is not safe for two threads that add some.
                return modules.load(DEFINITIONS)

        turn = threading.Lock()
        loaded = on_two_threads(load)
        values = [value for it in loaded for value in (it.WORD, it.Pair, it.Size.SMALL, it.first)]
        await_immortal(*values)
        for _ in range(3):
            gc.collect()
        await_immortal(*values)
        return [it.first("one").left for it in loaded]

    assert inside(job) == ["one", "one"]


def test_a_module_is_left_alone_until_its_import_has_ended(inside):
    def job(modules):
        sys.modules["_meanwhile"] = modules.settle
        it = modules.load("""
            import sys
            EARLY = float("1.5")
            sys.modules.pop("_meanwhile")()
            was_immortal = sys._is_immortal(EARLY)
            LATE = float("2.5")
        """)
        await_immortal(it.EARLY, it.LATE)
        return it.was_immortal

    assert inside(job) is False


def test_finalizers_run_as_soon_as_a_global_is_replaced(inside):
    names = ["direct", "watched", *re.findall(r"^ +(in_\w+) =", RESOURCES, re.MULTILINE)]
    # Python itself leaves a module's functions to the collector.
    functions = ["in_attribute", "in_default"]

    def job(modules):
        it = modules.shared(RESOURCES)
        for name in names:
            setattr(it, name, None)
        at_once = set(it.ended)
        gc.collect()
        return at_once, set(it.ended)

    at_once, in_the_end = inside(job)
    assert at_once >= set(names) - set(functions)
    assert in_the_end == set(names)


def test_what_is_put_in_a_shared_table_is_finalized(inside):
    def job(modules):
        kinds = modules.load(RESOURCES)
        it = modules.shared("""
            empty, table, assigned = {}, {1: 2}, {1: 2}
            def reset():
                global assigned
                assigned = None
        """)
        for name in ("empty", "table", "assigned"):
            getattr(it, name)["key"] = kinds.Resource(name)
        it.empty = it.table = None
        it.reset()
        at_once = set(kinds.ended)
        gc.collect()
        return at_once, set(kinds.ended)

    at_once, in_the_end = inside(job)
    assert at_once >= {"empty", "assigned"}
    assert in_the_end == {"empty", "assigned", "table"}


def test_large_data_stays_mortal(inside):
    def job(modules):
        it = modules.shared("""
            blob, text = bytes(1 << 20), "x" * int(1e6)
            nested = (blob,)
            rows = tuple((float(n),) for n in range(50_000))
            table = {n: float(n) for n in range(100_000)}
        """)
        large = it.blob, it.text, it.nested, it.rows, it.rows[0], it.table, it.table[0]
        return [sys._is_immortal(each) for each in large]

    assert inside(job) == [False] * 7


def test_a_reload_finalizes_the_old_globals_and_runs_the_new_code(inside):
    def job(modules):
        kinds = modules.load(RESOURCES)
        source = f"""
            import {kinds.__name__} as kinds
            held = [kinds.Resource("global")]
            class Holder:
                held = kinds.Resource("class")
                def method(self): return super().__init__
            def version(): return 1
        """
        it = modules.shared(source)
        await_immortal(it.version)
        Path(it.__file__).write_text(textwrap.dedent(source).replace("return 1", "return 22"))
        importlib.reload(it)
        gc.collect()
        return it.version(), sorted(kinds.ended)

    assert inside(job) == (22, ["class", "global"])


def test_a_removed_module_finalizes_its_globals(inside):
    def job(modules):
        it = modules.shared(RESOURCES)
        ended = it.ended
        del sys.modules[it.__name__], it
        modules.settle()
        gc.collect()
        return ended

    assert {"direct", "in_dict", "watched"} <= set(inside(job))


def test_removed_modules_do_not_pile_up(start, folder):
    def job(modules):
        references = []
        for _ in range(30):
            it = modules.load("def function(): pass")
            references.append(weakref.ref(it))
            # The standard library is shared whatever jobs do, and each round takes all new modules.
            await_immortal(importlib.import_module(next(unused)))
            del sys.modules[it.__name__], it
        await_immortal(importlib.import_module(next(unused)))
        await_immortal(importlib.import_module(next(unused)))
        gc.collect()
        return sum(reference() is not None for reference in references)

    pages = [*range(855, 859), *range(860, 867), *range(1250, 1259)]
    codecs = [
        *(f"cp{n}" for n in pages),
        *(f"iso8859_{n}" for n in range(2, 12)),
        "koi8_r",
        "koi8_u",
    ]
    unused = iter([f"encodings.{name}" for name in codecs])
    with start().connect() as client:
        assert 0 < client.submit(job, Modules(folder)).result() <= 16


def test_imports_race_with_workers_that_use_and_change_the_modules(inside):
    def job(modules):
        source = DEFINITIONS + "    TABLE = {n: [str(n) * 2] for n in range(200)}"
        loaded, done, wrong = [modules.load(source)], threading.Event(), []

        def use(it, turn):
            it.TABLE[turn % 300] = [it.Row(it.Size.SMALL), str(turn)]
            it.TABLE.pop((turn + 7) % 300, None)
            it.CENT = it.CENT + 0
            if it.first(f"w{turn} x") != (f"w{turn}", "SMALL"):
                wrong.append(turn)

        def use_the_newest():
            for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                use(loaded[-1], turn)
            return True

        finished = []
        other = threading.Thread(target=lambda: finished.append(use_the_newest()))
        other.start()
        try:
            for _ in range(10):
                loaded.append(it := modules.load(source))
                # This thread owns the objects, so its counting can undo their change.
                for turn in itertools.count():
                    use(it, turn)
                    if all(map(sys._is_immortal, (it.WORD, it.Size.SMALL, it.Pair))):
                        break
                gc.collect()
        finally:
            done.set()
            other.join()
        return wrong, finished

    assert inside(job) == ([], [True])
