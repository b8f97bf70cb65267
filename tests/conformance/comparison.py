"""Runs a suite on Linux and in a trustlet, and compares the two case by case."""

from concurrent.futures import ThreadPoolExecutor

import click
from wallet._build.cache import content_key
from wallet._build.firmware import CHECKOUT
from wallet._errors import WalletError
from wallet._system.progress import note

from conformance import places
from conformance.results import Store, batches, run_cases

# Results are kept until a file changes, unless it is in one of these, which no test reads.
WALLETS_OWN = ("-packages/", "etc/wallet/", "function/.wallet/", "usr/lib/wallet/")
OPTIONS = (
    click.option("--harness", is_flag=True, help="Use the host harness, to debug the LibOS."),
    click.option("--resume", is_flag=True, help="Keep earlier results, and run the other cases."),
    click.option("--jobs", default=3, type=click.IntRange(1, 8), help="Requests at a time."),
    click.option("--patience", default=300, type=click.IntRange(1), help="Seconds for one case."),
)


def with_options(command):
    """Gives `command` the options that `compare` takes."""
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def compare(suite, units, percent, *, harness, resume, jobs, patience):
    """Whether that `percent` of the cases that pass on Linux pass here. `units` are by module."""
    every = [unit for some in units.values() for unit in some]
    shared = sorted(path for path in suite.files if not any(own in path for own in WALLETS_OWN))
    key = content_key(*(suite.files[path][1] for path in shared))
    place = places.harness if harness else places.trustlet
    native, tested = (
        Store(CHECKOUT / "build/conformance" / key / each.__name__)
        for each in (places.native, place)
    )

    def run(where, store, work):
        def one(job):
            results = run_cases(call, *job, patience)
            store.add(job[0], results)
            note(f"{where.__name__}: {job[0]}: {len(passed(results))} of {len(results)} passed")

        if work:
            with ThreadPoolExecutor(jobs) as pool, where(suite) as call:
                list(pool.map(one, work))

    run(places.native, native, [(unit, None) for unit in every if not native.get(unit)])
    work = []
    for unit in every:
        if not resume:
            tested.forget(unit)
        reference, done = native.get(unit), tested.get(unit)
        wanted = [name for name in passed(reference) if name not in done]
        work += [(unit, batch) for batch in batches(wanted, reference)]
    run(place, tested, work)
    return report(units, native, tested, percent)


def passed(results):
    return [name for name, (outcome, *_) in results.items() if outcome == "pass"]


def report(units, native, tested, percent):
    """Prints the cases that pass only natively and a table, and tells whether enough passed."""
    rows = {}
    for module, some in units.items():
        reference = {name: each for unit in some for name, each in native.get(unit).items()}
        results = {name: each for unit in some for name, each in tested.get(unit).items()}
        wanted = passed(reference)
        # Or a suite that cannot run at all would pass in full.
        if 2 * len(wanted) <= sum(outcome != "skip" for outcome, *_ in reference.values()):
            raise WalletError(f"too few tests of {module} pass natively: see {native.folder}")
        lost = [name for name in wanted if results[name][0] != "pass"]
        for name in lost:
            outcome, detail, _ = results[name]
            print(f"{outcome}: {name}: {''.join(detail.strip().splitlines()[-1:])[:200]}")
        rows[module] = (len(reference), len(wanted), len(wanted) - len(lost))
    rows["all"] = _, total, good = tuple(map(sum, zip(*rows.values(), strict=True)))
    print(f"\n{'module':20}{'cases':>8}{'native':>8}{tested.folder.name:>10}")
    for module, (cases, wanted, both) in rows.items():
        print(f"{module:20}{cases:8}{wanted:8}{both:10}{both / wanted:8.1%}")
    print(f"\n{percent}% must pass. Each case's result is in {tested.folder.parent}")
    return 100 * good >= percent * total
