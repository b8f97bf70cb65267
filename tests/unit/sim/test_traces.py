"""Reading and scaling traces, and what `wallet simulate` prints and draws."""

import json

import pytest
from click.testing import CliRunner
from testkit.azure_traces import at_the_papers_size
from testkit.shared_data import shared_data
from wallet._build.firmware import CHECKOUT
from wallet._cli import main
from wallet._lab.sim import plot, study, systems

ROWS = "app,func,end_timestamp,duration\na,f,1.5,2.25\na,g,30,0.5\nb,f,70.125,1\n"
THOUSANDS = "app;func;end_timestamp;duration\na;f;998;1\na;f;1.005;1\na;f;1.200;1\n"
INVOCATIONS = (
    "HashOwner,HashApp,HashFunction,Trigger,1,2,3\n"
    "o,a,f,http,1000,0,3000\no,b,f,timer,1,1,1\no,b,unknown,timer,0,7,0\n"
)
DURATIONS = (
    "HashApp,HashFunction,"
    + ",".join(f"percentile_Average_{rank}" for rank in (0, 1, 25, 50, 75, 99, 100))
    + "\nb,f,0,0,0,0,0,0,0\na,f,0,0,0,0,1000,1000,1000\n"
)
SAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "upper case": lambda text: text.upper(),
    "title": lambda text: "My trace\n\n" + text,
    "spaces": lambda text: text.replace(",", " , "),
}


def written(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture(params=[{"trace": ROWS}, {"invocations": INVOCATIONS, "durations": DURATIONS}])
def files(request):
    return request.param


def test_2021(simulate, tmp_path):
    trace = written(tmp_path, trace=ROWS)
    facts = {"invocations": 3, "functions": 3, "seconds": 69.875, "work_seconds": 3.75}
    assert simulate(trace)["trace"] == {"format": "azure-2021", "left_out": 0, **facts}
    assert simulate(trace, "--minutes=1")["trace"]["work_seconds"] == 2.75


def test_2019(simulate, command, tmp_path):
    trace = written(tmp_path, invocations=INVOCATIONS, durations=DURATIONS)
    facts = simulate(trace)["trace"]
    assert (facts["invocations"], facts["functions"], facts["left_out"]) == (4003, 2, 7)
    assert facts["seconds"] == pytest.approx(180, abs=1)
    # Half take nothing, a quarter half a second on average, and a quarter one second.
    assert facts["work_seconds"] == pytest.approx(4000 * 0.375, rel=0.05)
    assert simulate(trace / "invocations.csv", "--minutes=2")["trace"]["invocations"] == 1002
    assert "left out 7 invocations" in command(trace).stderr


def test_azure_names_its_files_by_day(simulate, command, tmp_path):
    for day in ("d01", "d02"):
        (tmp_path / f"invocations_per_function_md.anon.{day}.csv").write_text(INVOCATIONS)
    (tmp_path / "function_durations_percentiles.anon.d02.csv").write_text(DURATIONS)
    first, second = sorted(tmp_path.glob("invocations*"))
    assert "several traces" in command(tmp_path).stderr
    assert "--durations" in command(first).stderr
    assert simulate(second) == simulate(first, "--durations", next(tmp_path.glob("function*")))


def test_scaling_is_determined_by_the_seed(simulate, tmp_path, files):
    trace = written(tmp_path, **files)
    sample = simulate(trace)["trace"]
    first, again, other = (simulate(trace, "--copies=4", "--load=3", "--seed", s) for s in "112")
    assert first["trace"]["invocations"] == 12 * sample["invocations"]
    assert first["trace"]["functions"] == 4 * sample["functions"]
    assert first["trace"]["seconds"] < sample["seconds"] + 1
    assert first == again
    assert (first["trace"], first["runs"]) != (other["trace"], other["runs"])


def test_apps_share_zygotes_only_if_asked(simulate, tmp_path):
    trace = written(tmp_path, trace="app,func,end_timestamp,duration\na,f,0,0\nb,f,500,0\n")
    (run,) = simulate(trace, "--copies=5", "--system=wallet")["runs"]
    assert run["starts"] == {"cold": 10, "lukewarm": 0, "warm": 0}
    (run,) = simulate(trace, "--zygotes=1", "--system=wallet")["runs"]
    assert run["starts"] == {"cold": 1, "lukewarm": 1, "warm": 0}


@pytest.mark.parametrize("form", SAVED)
def test_as_a_spreadsheet_saves_it(simulate, tmp_path, files, form):
    saved = {name: SAVED[form](text) for name, text in files.items()}
    clean = simulate(written(tmp_path / "clean", **files))
    assert simulate(written(tmp_path / "saved", **saved)) == clean


@pytest.mark.parametrize("trace", [THOUSANDS.replace(";", ","), THOUSANDS + "a;f;2.5;1"])
def test_three_decimals_that_cannot_be_thousands(simulate, tmp_path, trace):
    assert simulate(written(tmp_path, trace=trace))["trace"]["seconds"] == pytest.approx(996.995)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"trace": ""}, "line 1: no header has the columns"),
        ({"trace": ROWS.partition("\n")[0]}, "the trace has no invocations"),
        ({"trace": ROWS.encode("utf-16")}, "line 1: this is not UTF-8 text"),
        ({"trace": ROWS + "\n\na,f,1,nan"}, 'line 7: column duration has "nan"'),
        ({"trace": (ROWS + "a,f,1,-1").replace("\n", "\r\n")}, 'line 5: column duration has "-1"'),
        ({"trace": (ROWS + "\na,f,x,1\n").replace("\n", "\r")}, "line 6: column end_timestamp"),
        ({"trace": THOUSANDS}, 'line 3: column end_timestamp has "1.005", not free of'),
        ({"trace": THOUSANDS.replace(".", ",")}, 'line 3: column end_timestamp has "1,005"'),
        ({"trace": THOUSANDS.replace(";", "\t")}, 'line 3: column end_timestamp has "1.005"'),
        ({"trace": ROWS + "a,f,1"}, 'line 5: column duration has ""'),
        ({"trace": ROWS + "a,f,1,0,5"}, "line 5: the row has more cells"),
        ({"trace": ROWS + 'a,f,"1,000",1'}, 'line 5: column end_timestamp has "1,000"'),
        ({"trace": ROWS + "Total,,1,1"}, 'line 5: column func has "", not a name'),
        ({"trace": ROWS.replace(",", ";") + "a;f;1,000;1"}, "line 5: some numbers have a point"),
        ({"trace": ROWS.replace("app,", "app,duration,")}, "must have one column duration"),
        ({"trace": ROWS + "x" * (2 << 20)}, "line 5: the row is over the limit"),
        ({"invocations": INVOCATIONS.replace("3000", "3.000")}, 'line 2: column 3 has "3.000"'),
        ({"invocations": INVOCATIONS.replace("2,3\n", "2,4\n")}, "line 1: minute 4 follows 2"),
        ({"invocations": INVOCATIONS.replace("3000", "4000000000")}, "limit of 25 million"),
        ({"durations": DURATIONS.replace("1000\n", "9\n")}, "line 3: a percentile is below"),
        ({"durations": DURATIONS.replace("1000", "1.000")}, "may be a thousands separator"),
        ({"durations": DURATIONS.replace(",f,", ",g,")}, "has none of the functions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(command, tmp_path, changed, message):
    usual = {} if "trace" in changed else {"invocations": INVOCATIONS, "durations": DURATIONS}
    result = command(written(tmp_path, **usual | changed))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "option", ["--nodes=0", "--nodes=1,000", "--nodes=2001", "--keep-alive=nan", "--plot=a.doc"]
)
def test_a_bad_option_is_refused(command, tmp_path, option):
    assert command(written(tmp_path, trace=ROWS), option).exit_code == 2


def test_start_times_from_the_emulator_say_so(command, tmp_path):
    trace, bench = written(tmp_path, trace=ROWS), tmp_path / "bench.json"
    bench.write_text('{"version": 1, "emulated": true, "starts": {"cold": 9, "lukewarm": 1}}')
    assert "starts.warm: Field required" in command(trace, "--starts", bench).stderr
    bench.write_text(bench.read_text().replace("}}", ', "warm": 0.5}}'))
    result = command(trace, "--starts", bench)
    assert "cannot be compared" in result.stderr
    assert "Wallet: emulator, CVM: paper" in result.stdout
    row = "Wallet 100 66.7% 33.3% 0.0% 0.0% 9.00 s 9.00 s 5.00 10.00"
    assert row.split() in [line.split() for line in result.stdout.splitlines()]


def test_start_times_come_from_what_the_benchmarks_print_and_save(simulate, tmp_path):
    saved, printed = CHECKOUT / "docs/performance/results.json", tmp_path / "bench.json"
    bench = CliRunner().invoke(main, ["bench", "--no-run", "--json", f"--results={saved}"])
    printed.write_text(bench.stdout)
    starts = json.loads(saved.read_text())["starts"]
    for file in (saved, printed):
        study = simulate(written(tmp_path, trace=ROWS), "--starts", file, "--system=wallet")
        [run], used = study["runs"], study["systems"]["wallet"]
        assert all(used[kind] == starts[kind] for kind in ("cold", "lukewarm", "warm"))
        # Two apps start cold, and the first one's second function lukewarm.
        assert run["delay"]["mean"] == pytest.approx((2 * starts["cold"] + starts["lukewarm"]) / 3)


def test_plots(command, tmp_path):
    trace = written(tmp_path, trace=ROWS.replace("30,", "2,")) / "trace.csv"
    settings = study.Settings([3, 1], 1, 1, 600, None, 1, 1, None, 0)
    delay, _, sweep = plot.figure(study.conduct([trace], systems.PAPER, settings)).axes
    assert [line.get_xdata()[-1] for line in delay.lines] == [2.38, 8.3, 3.7, 1.93]
    # On one node the CVM's second invocation waits out the first: 8.3 + 2.25 - 2.25 + 8.3.
    assert sweep.lines[1].get_xydata().tolist() == [[1, 16.6], [3, 8.3]]
    assert command(trace, "--plot", tmp_path / "figure.png").exit_code == 0
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_real_traces(simulate):
    azure = shared_data("azure")
    assert simulate(azure / "2021-head")["trace"]["invocations"] == 998
    facts = simulate(azure / "2019-dirigent-500", "--minutes=30", "--system=vm")["trace"]
    assert (facts["invocations"], facts["left_out"]) == (171_558, 0)


def test_the_papers_size_takes_under_10_s_and_1_gib():
    at_the_papers_size("--system=cvm")
