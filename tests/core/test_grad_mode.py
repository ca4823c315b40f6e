import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import ndtensor as xp
from tests.support import leaf


def test_blocks_nest_and_restore_after_an_error():
    x, quiet = leaf(1.0), xp.no_grad()
    with pytest.raises(KeyError), quiet, quiet:
        assert not (x * 2).requires_grad
        with xp.enable_grad():
            assert (x * 2).requires_grad
        raise KeyError
    assert xp.is_grad_enabled()


def test_set_grad_enabled_as_a_call_and_a_block():
    with xp.set_grad_enabled(False):
        assert not xp.is_grad_enabled()
        xp.set_grad_enabled(True)
        assert xp.is_grad_enabled()
        xp.set_grad_enabled(False)
    assert xp.is_grad_enabled()


@pytest.mark.parametrize("decorator", [lambda: xp.no_grad, xp.no_grad, lambda: xp.set_grad_enabled(False)])
def test_decorators_act_only_while_the_body_runs(decorator):
    @decorator()
    def function():
        return xp.is_grad_enabled()

    @decorator()
    def generator():
        sent = yield xp.is_grad_enabled()
        yield sent, xp.is_grad_enabled()

    @decorator()
    async def coroutine():
        await asyncio.sleep(0)
        return xp.is_grad_enabled()

    steps = generator()
    assert [function(), next(steps), xp.is_grad_enabled(), steps.send(7)] == [False, False, True, (7, False)]
    assert asyncio.run(coroutine()) is False


def test_the_mode_stays_in_its_thread_and_task():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(xp.set_grad_enabled, False).result()
        assert (pool.submit(xp.is_grad_enabled).result(), xp.is_grad_enabled()) == (False, True)

    async def task(mode):
        with xp.set_grad_enabled(mode):
            await asyncio.sleep(0)
            return xp.is_grad_enabled()

    async def both():
        return await asyncio.gather(task(False), task(True))

    assert asyncio.run(both()) == [False, True]
