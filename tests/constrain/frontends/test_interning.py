import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

from constrain.frontends.interning import interned
from constrain.frontends.regex import tree


class Slow:
    def __init__(self, name):
        time.sleep(0.01)


def test_threads_that_make_one_thing_at_once_get_one_object():
    make, barrier = interned(Slow), threading.Barrier(4)

    def work(name):
        barrier.wait()
        return make(name)

    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(work, "aaab"))
    assert made[0] is made[1] is made[2] is make("a") is not made[3]


def test_threads_that_make_one_regex_node_get_one_object(monkeypatch):
    measure = tree._measure
    monkeypatch.setattr(tree, "_measure", lambda *parts: time.sleep(0.05) or measure(*parts))
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: tree.repeat(tree.ANY, 7_001, 7_003), range(4)))
    assert len(set(made)) == 1


def test_a_table_keeps_neither_a_dead_object_nor_its_key():
    make, key = interned(Slow), Slow("key")
    references = [weakref.ref(make(key)), weakref.ref(key)]
    del key
    assert [reference() for reference in references] == [None, None]
