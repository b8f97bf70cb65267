"""What the Pythons that the tracer knows compile differently, and the ones that it refuses."""

import pytest
from testkit.apps import ECHO, write
from testkit.functions.leak_marks import check
from wallet import WalletError
from wallet._build import lock, project
from wallet._lab.leaks import session

# Each item of `kept` is written by one construct, and only the secret's ways leak.
WAYS = """
    import asyncio
    kept, window = {}, [None, None]
    class Base:
        def echo(self, value): return value
        @property
        def held(self): return self.value
    class Child(Base):
        def echo(self, value): return super().echo(value)
        def inherited(self): return super().held
    def pick(*, first, second): return second
    def nothing(value): return 1
    async def later(value): return value
    async def awaited(value): return await later(value)
    def delegated(value): return (yield from iter([value]))
    def handler(event):
        before = [dict(kept), window[:1]]
        secret, plain, child = event["secret"], str(len(kept)) * 0, Child()
        one, other = plain, secret
        kept["pair"] = other  # leak
        kept["other of the pair"] = one  # state
        kept["comprehension"] = [one for one in [secret]][0]  # leak
        kept["put aside"] = one  # state
        kept["slice"] = secret[1:]  # leak
        window[:1] = [secret]  # leak
        kept["format"] = f"{secret!r:>9}"  # leak
        kept["specification"] = f"{plain:{secret[0]}>9}"  # leak
        kept["keyword"] = pick(first=plain, second=secret)  # leak
        kept["other keyword"] = pick(second=plain, first=secret)  # state
        kept["unpacked"] = pick(**{"first": plain, "second": secret})  # leak
        kept["tuple"] = (*[plain], secret)[1]  # leak
        kept["constant"] = nothing(secret)  # state
        kept["super"] = child.echo(secret)  # leak
        child.value, bound = secret, child.inherited
        kept["bound"] = bound()  # leak
        kept["await"] = asyncio.run(awaited(secret))  # leak
        kept["delegated"] = next(delegated(secret))  # leak
        LONG
        kept["long"] = v299  # leak
        return before
"""
LONG = "; ".join(["v0 = secret", *(f"v{n + 1} = v{n}" for n in range(299))])


@pytest.mark.parametrize("runtime", ["3.11", "3.13"])
def test_labels_pass_through_each_construct(runtime):
    check(WAYS.replace("LONG", LONG), **{".python-version": runtime})


def test_another_python_is_refused_by_name(tmp_path):
    write(tmp_path, {"function.py": ECHO, ".python-version": "3.14"})
    (function,) = project.load(tmp_path).functions
    with pytest.raises(WalletError, match=r'is for python3\.14\. .*`runtime = "python3\.13"`'):
        session.trace(function, lock.Lock(None, write=False, update=False), [{}], 1)
