"""`wallet sebs` has all of SeBS's functions as they are, and can tell a wrong result."""

import io
import zipfile

import pytest
from wallet._cli import sebs
from wallet._errors import WalletError
from wallet._lab.sebs import checks, suite
from wallet._lab.sebs.native import Outcome


def returned(result):
    return Outcome({"result": result})


def stored(data, key="output-0/a.0123abcd.bin"):
    return Outcome({"result": {"key": key}}, data)


def archive(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, text in members.items():
            file.writestr(f"input-0/{name}", text)
    return stored(buffer.getvalue())


@pytest.mark.parametrize("language", suite.LANGUAGES)
def test_every_function_is_there_unmodified(language):
    sources = {f.parents[1].name: f for f in suite.root().glob(f"?00*/*/{language}/function.*")}
    assert sources.keys() == {*suite.LANGUAGES[language]}
    for name, source in sources.items():
        packed = suite.benchmark(name, language).folder / source.name
        assert packed.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("name", "native", "wrong"),
    [
        ("020", stored(b"id,a,b\n1,1,2\n2,3,4\n"), stored(b"id,a,b\n1,1,2\n")),
        ("030", stored(b"id,a,b\n1,1,2\n"), stored(b"id,a,b\n")),
        ("030", stored(b"id,a,b\n1,1,2\n"), stored(b"id,a,b\n1,2,1\n")),
        ("110", returned("<li>1</li><li>22</li>"), returned("<li>1</li>")),
        ("210", stored(b"picture"), stored(b"picturf")),
        ("210", stored(b"picture"), stored(b"picture", "output-0/b.0123abcd.bin")),
        ("210", stored(b"picture"), Outcome(None)),
        ("311", archive(a="1", b="2"), archive(a="1", b="3")),
        ("311", archive(a="1"), stored(b"no archive")),
        ("501", returned(0.1), returned(0.1000001)),
        ("503", returned([[0, 1]]), returned([[1, 0]])),
    ],
)
def test_a_wrong_outcome_is_refused(name, native, wrong):
    assert checks.check(suite.full_name(name), native, native, None)
    with pytest.raises(WalletError, match="native"):
        checks.check(suite.full_name(name), wrong, native, None)


def test_with_no_name_every_function_of_both_languages_is_chosen():
    assert [each.language for each in sebs._choose([], None)] == ["python"] * 15 + ["nodejs"] * 4
    assert [each.language for each in sebs._choose(["010.sleep"], None)] == ["python"]
