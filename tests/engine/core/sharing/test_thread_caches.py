"""Each thread has its own caches in the standard library, and they behave as the shared ones."""

import abc
import pickle
import re
import threading
import time
import uuid
import warnings

from tests.engine.core.sharing.modules import on_two_threads


def test_each_thread_has_its_own_patterns_and_purge_empties_all(inside):
    def job(_):
        text, purged = uuid.uuid4().hex, threading.Barrier(2, action=re.purge)
        data = pickle.dumps(re.compile(text, re.IGNORECASE))

        def compile_around_a_purge():
            first = re.compile(text)
            is_cached = re.compile(text) is first
            purged.wait()
            return first, is_cached, re.compile(text) is first, pickle.loads(data)

        one, other = on_two_threads(compile_around_a_purge)
        return one, other, [one[0] is other[0], one[3] is other[3]]

    one, other, are_the_same = inside(job)
    assert one == other
    assert are_the_same == [False, False]
    assert one[1:3] == (True, False)
    assert one[3].flags == re.IGNORECASE | re.UNICODE


def test_the_cached_modules_behave_as_outside_an_engine(inside):
    def outcomes(_):
        from datetime import datetime
        from urllib import parse

        def attempt(function, *arguments):
            try:
                return function(*arguments)
            except Exception as error:
                return type(error).__name__, str(error)

        re.purge()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            re.compile("[[a]")
        pattern = re.compile("a")
        parse.clear_cache()
        return [
            [(each.category, each.filename) for each in caught],
            [re.findall("a", "aA", flags) for flags in (0, re.IGNORECASE, 2, 0)],
            re.findall(b"a", b"aa"),
            re.compile(pattern) is pattern,
            [attempt(re.compile, *each) for each in (["("], [1], [[]], [pattern, re.IGNORECASE])],
            [attempt(re.sub, "(a)(b)", each, "ab") for each in (r"\2\1", r"\3")],
            all(re.fullmatch(f"x{{{n}}}", "x" * n) for n in range(600)),
            (len(re._cache), len(re._cache2)),
            [attempt(datetime.strptime, "2026-02", each) for each in ("%Y-%m", "%Y", "%Q", 1)],
            time.strptime("Mon Mar  2 10:00:00 2026")[:3],
            [attempt(parse.urlsplit, each) for each in ("//a/b?c", "//a/b?c", b"/b", "//[")],
            parse.urlsplit("a#b", allow_fragments=False),
            parse.urlsplit.cache_info().hits,
            pickle.loads(pickle.dumps(parse.urlsplit)) is parse.urlsplit,
            parse.quote("a b/é"),
        ]

    assert inside(outcomes) == outcomes(None)


def test_isinstance_on_an_abstract_class_follows_registrations_and_proxies(inside):
    def job(_):
        class Base(abc.ABC):  # noqa: B024
            pass

        class Proxy:
            def __init__(self, kind):
                self.kind = kind

            __class__ = property(lambda self: self.kind)

        def answers(*values):
            return [isinstance(value, Base) for value in values * 3][-len(values) :]

        before = answers(1, "a", Proxy(int))
        Base.register(int)
        made = [answers(type("Made", bases, {})()) for bases in [(), (Base,)] * 200]
        return before, answers(1, "a", Proxy(int), Proxy(str)), made == [[False], [True]] * 200

    assert inside(job) == ([False] * 3, [True, False, True, False], True)


def test_strptime_follows_the_time_zone_on_every_thread(start):
    def job():
        import os

        def zone_after(name):
            os.environ["TZ"] = f"{name}0"
            time.tzset()
            return on_two_threads(lambda: time.strptime(name, "%Z").tm_zone)

        return zone_after("ABC"), zone_after("XYZ")

    with start().connect() as client:
        zones = client.options(isolated=True).submit(job).result()
        assert zones == (["ABC", "ABC"], ["XYZ", "XYZ"])
