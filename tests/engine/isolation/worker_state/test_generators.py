"""Each worker has its own global random generators."""

import random
import threading
import time

import numpy as np

from tests.engine.isolation.paths import every_path, run


@every_path
def test_seeded_global_generators_give_the_loops_numbers(client, path):
    from random import gauss, seed

    from numpy.random import rand

    def draw(i):
        seed(i)
        np.random.seed(i)
        time.sleep(0.002)
        return random.random(), gauss(0, 1), np.random.normal(), rand(), np.random.sample()

    assert run(client, path, draw, range(40)) == [draw(i) for i in range(40)]


@every_path
def test_generators_that_nobody_seeds_do_not_repeat(client, path):
    from random import random as uniform

    from numpy.random import rand

    run(client, path, lambda _: (random.seed(1), np.random.seed(1)), range(8))
    drawn = [run(client, path, lambda _: (uniform(), rand()), range(8)) for _ in range(2)]
    assert len({number for each in drawn for pair in each for number in pair}) == 32


def test_libraries_find_the_workers_generator(client):
    def job():
        np.random.seed(3)
        own = np.random.mtrand._rand
        first = isinstance(own, np.random.RandomState), own.rand()
        np.random.set_bit_generator(np.random.PCG64(4))
        random.seed(5)
        drawn = []
        thread = threading.Thread(target=lambda: drawn.append(random.random()))
        thread.start()
        thread.join()
        return first, np.random.rand(), drawn

    assert client.submit(job).result() == (
        (True, np.random.RandomState(3).rand()),
        np.random.RandomState(np.random.PCG64(4)).rand(),
        [random.Random(5).random()],
    )
