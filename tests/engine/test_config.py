"""Settings, on several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import polars_loo as plo


def test_blocks_that_overlap_in_threads_keep_and_take_back_their_own_options():
    before, inside, first_left = plo.Config.state(), threading.Barrier(2), threading.Event()

    def job(number):
        with plo.Config(threads=number):
            inside.wait(10)
            assert number == 1 or first_left.wait(10)
            seen = plo.Config.state()["threads"]
        first_left.set()
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, [1, 2])) == [1, 2]
    assert plo.Config.state() == before
