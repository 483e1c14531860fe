"""A job sees the values that its client has given to the settings of the user's modules."""

import pytest

from tests.harness import write_files

CONFIG = """
    SCALE = 1
    NAME: str = "default"
    ROOT = None
    OPTIONS = {
        "sizes": [1],
    }
    def set_name(name):
        "A plain setter."
        global NAME
        NAME = name
"""
WORK = """
    import config
    from config import OPTIONS, SCALE as FIRST_SCALE
    def look(_=None):
        return config.SCALE, config.NAME, config.ROOT, OPTIONS, FIRST_SCALE
"""


@pytest.mark.parametrize(
    "call",
    [
        "client.submit(work.look).result()",
        "client.options(durable=False).submit(work.look).result()",
        "client.options(runtime=True).map(work.look, [0]).result()[0]",
        "pool.submit(work.look).result()",
    ],
)
def test_each_change_reaches_the_next_job(script, folder, call):
    write_files(folder, {"config.py": CONFIG, "work.py": WORK})
    source = f"""
        import pathlib, config, work
        with client.executor() as pool:
            for change in [
                "config.SCALE = 3",
                "config.SCALE = 3.0",
                "config.set_name('other')",
                "config.OPTIONS['sizes'].append(2)",
                "config.ROOT = pathlib.Path('data')",
                "config.SCALE = 1",
            ]:
                exec(change)
                print(all(repr({call}) == repr(work.look()) for _ in range(3)))
    """
    assert script(source) == "True\n" * 6


def test_a_modules_own_state_stays_behind_and_starts_no_new_engine(script, folder):
    lazy = """
        import os, sqlite3
        _is_open = False
        _database = None
        calls = 0
        CACHE = {}
        def query(n):
            global _is_open, _database, calls
            if not _is_open:
                _database, _is_open = sqlite3.connect(":memory:", check_same_thread=False), True
            calls += 1
            CACHE[n] = _database.execute("select ?", [n]).fetchone()[0]
            return CACHE[n], os.getpid()
    """
    write_files(folder, {"lazy.py": lazy})
    source = """
        import lazy
        view = client.options(runtime="threads")
        seen = [lazy.query(n) and view.submit(lazy.query, n).result() for n in range(3)]
        print([n for n, _ in seen], len({pid for _, pid in seen}))
    """
    assert script(source) == "[0, 1, 2] 1\n"
