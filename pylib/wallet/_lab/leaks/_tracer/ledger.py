"""Records each read of what an earlier request wrote, and decides which of them are findings."""

from dataclasses import dataclass, field
from typing import Any

from .labels import Label, Mark, Site, Step

# They count threads, tasks and names, which no result is meant to depend on.
_BOOKKEEPERS = {"asyncio", "concurrent", "logging", "multiprocessing", "tempfile", "threading"}


@dataclass(slots=True)
class Write:
    """What a request has left in one place."""

    request: int
    site: Site
    place: str
    label: Mark
    key: Mark = None
    # The earlier inputs that its request had supplied again, as keys, to get at the value.
    known: int = 0
    # The value's id, which shows whether native code has replaced it since.
    value: int = 0
    # What the place held before any request.
    initial: object = None
    # Part of the making of a new object, which can only outlive its request by another write.
    literal: bool = False
    in_file: bool = False
    crossing: "Crossing | None" = None


@dataclass(slots=True)
class Crossing:
    """A read in this request of an earlier one's write."""

    write: Write
    read: Site
    bit: int
    carried: int = 0
    # Whether this request has computed the place's next value from it, as a counter does.
    evolves: bool = False
    leak: list[Step] = field(default_factory=list)


class Ledger:
    def __init__(self) -> None:
        self.request = 0
        self._bits = 0
        self._inputs = self._earlier_inputs = 0
        self._findings: dict[tuple[str, int], dict[str, Any]] = {}
        self._forget_request()

    def _forget_request(self) -> None:
        self._crossings: dict[tuple[Site, Site, str], Crossing] = {}
        self._by_bit: dict[int, Crossing] = {}
        self._crossed = self._used = 0
        # By a crossing's bit, the earlier inputs that this request has supplied again to make it.
        self._known: dict[int, int] = {}
        self._outputs: list[tuple[Label, Step]] = []

    def _new_bit(self) -> int:
        self._bits += 1
        return 1 << self._bits

    def begin(self) -> None:
        """Start the next request."""
        self.request += 1
        self._earlier_inputs = self._inputs
        self._forget_request()

    def source(self, name: str, site: Site) -> Label:
        """The label of a new part of this request's input."""
        bit = self._new_bit()
        self._inputs |= bit
        return Label(bit, (), Step(self.request, site, f"{name} comes in"))

    def read(self, write: Write, label: Mark, site: Site, reference: Mark, known: int = 0) -> Mark:
        """What `label`, a part of `write`, becomes when `site` reads it through `reference`.

        It loses the inputs that are `known`, and those that were known in getting `reference`.
        """
        if write.request == self.request:
            return label
        crossing = write.crossing = self._outer(write, reference) or self._crossing(write, site)
        if known := known | self.known(reference):
            self._known[crossing.bit] = self._known.get(crossing.bit, 0) | known
        bits = label.bits & ~known if label else 0
        crossing.carried |= bits
        first = crossing.write
        steps = [Step(first.request, first.site, f"written to {first.place}")]
        if write.site != first.site and not write.literal:
            steps.insert(0, Step(write.request, write.site, f"written to {write.place}"))
        steps.append(Step(self.request, crossing.read, f"read from {first.place}"))
        return Label(bits | crossing.bit, (label,) if label else (), *steps)

    def _outer(self, write: Write, reference: Mark) -> Crossing | None:
        """The crossing that handed over the whole object, if `write` is just a part of that."""
        bits = reference.bits & self._crossed if reference else 0
        if not bits:
            return None
        outer = self._by_bit[1 << bits.bit_length() - 1]
        made_together = outer.write.site.own and outer.write.request == write.request
        return outer if write.literal or made_together else None

    def _crossing(self, write: Write, site: Site) -> Crossing:
        key = (write.site, site, write.place)
        if key not in self._crossings:
            bit = self._new_bit()
            self._crossings[key] = self._by_bit[bit] = Crossing(write, site, bit)
            self._crossed |= bit
        return self._crossings[key]

    def look_up(self, write: Write, site: Site, reference: Mark, key: Mark) -> Mark:
        """Read `write` by its key. That was no secret, unless `key` is itself left over."""
        known = (write.key.bits | write.known) & ~(key.bits if key else 0) if write.key else 0
        return self.read(write, write.label, site, reference, known)

    def known(self, label: Mark) -> int:
        """The earlier inputs that this request has supplied again, to get a value with `label`."""
        known = 0
        if label and label.bits & self._crossed:
            for bit, inputs in list(self._known.items()):
                if label.bits & bit:
                    known |= inputs
        return known

    def use(self, label: Label) -> None:
        """The function's own code has branched on a value."""
        self._used |= label.bits

    def output(self, label: Mark, site: Site, text: str) -> None:
        """A value has left the process."""
        if label and label.bits & self._crossed:
            self._used |= label.bits
            self._outputs.append((label, Step(self.request, site, text)))

    def end(self) -> list[dict[str, Any]]:
        """Finish the request. Returns the findings so far, one for each line that writes."""
        for crossing in self._crossings.values():
            secrets = crossing.carried & self._earlier_inputs
            for label, step in self._outputs:
                if label.bits & crossing.bit and (leaked := label.bits & secrets):
                    path = label.path(leaked & -leaked, crossing.bit)
                    is_repeat = path[-1].site == step.site and step.text.startswith(path[-1].text)
                    crossing.leak = [*(path[:-1] if is_repeat else path), step]
            if crossing.leak or self._matters(crossing):
                self._report(crossing)
        return list(self._findings.values())

    def _matters(self, crossing: Crossing) -> bool:
        """Libraries are full of caches. Only their state that moves on, and is used, counts."""
        write = crossing.write
        if (crossing.read if write.in_file else write.site).own:
            return True
        is_bookkeeping = write.site.module.partition(".")[0] in _BOOKKEEPERS
        return crossing.evolves and bool(crossing.bit & self._used) and not is_bookkeeping

    def _report(self, crossing: Crossing) -> None:
        write = crossing.write
        finding = self._findings.setdefault(
            write.site[:2],
            {
                "place": write.place,
                "write": _document(Step(write.request, write.site, "written")),
                "reads": [],
                "path": [],
            },
        )
        if all((read["file"], read["line"]) != crossing.read[:2] for read in finding["reads"]):
            finding["reads"].append(_document(Step(self.request, crossing.read, "read")))
        finding["path"] = finding["path"] or [_document(step) for step in crossing.leak]


def _document(step: Step) -> dict[str, Any]:
    site = step.site
    return {
        "request": step.request,
        "text": step.text,
        "file": site.file,
        "line": site.line,
        "caller": site.caller[:2] if site.caller else None,
    }
