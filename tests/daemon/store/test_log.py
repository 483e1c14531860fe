"""SQLite's write-ahead log stays short."""

import threading


def test_the_log_stays_short_under_searches_that_never_pause(start):
    daemon = start("--max-store-size=64M")
    done = threading.Event()

    def search():
        with daemon.connect() as client:
            while not done.is_set():
                client.jobs(name="none")

    searchers = [threading.Thread(target=search) for _ in range(3)]
    with daemon.connect() as client:
        client.pause()
        client.submit_many(abs, range(20_000))
        for searcher in searchers:
            searcher.start()
        try:
            for number in range(1200):
                client.submit(abs, number)
            assert (daemon.folder / "treadle.db-wal").stat().st_size < 8 << 20
        finally:
            done.set()
            for searcher in searchers:
                searcher.join()
