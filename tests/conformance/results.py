"""Gets a result for every case whatever crashes, and keeps the results."""

import json
import threading

from wallet import FunctionError

# A request holds as many cases as take this long natively.
_BATCH_SECONDS = 8


def run_cases(call, unit, cases, patience):
    """[outcome, detail, seconds] by name, for `cases` of `unit`, or for all if that is None."""
    results = {}
    while cases != []:
        try:
            answer = call({"unit": unit, "cases": cases, "patience": patience})
        except FunctionError as error:
            if cases is None:
                raise
            if len(cases) == 1:
                return results | {cases[0]: ["crash", str(error)[-2000:], 0]}
            # The whole request was lost, so the case to blame is found by halving.
            for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):
                results |= run_cases(call, unit, half, patience)
            return results
        results |= answer
        cases = [name for name, result in answer.items() if result is None]
    return results


def batches(cases, native):
    """`cases` in runs of a similar length, going by their `native` results."""
    batch, seconds = [], 0
    for name in cases:
        batch.append(name)
        seconds += native[name][2]
        if seconds >= _BATCH_SECONDS:
            yield batch
            batch, seconds = [], 0
    if batch:
        yield batch


class Store:
    """The results of one place in `folder`, a file for each unit. Threads can share one."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._lock = folder, threading.Lock()

    def get(self, unit):
        file = self.folder / f"{unit}.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def add(self, unit, results):
        with self._lock:
            partial = self.folder / f"{unit}.partial"
            partial.write_text(json.dumps(self.get(unit) | results, indent=1))
            partial.replace(self.folder / f"{unit}.json")

    def forget(self, unit):
        (self.folder / f"{unit}.json").unlink(missing_ok=True)
