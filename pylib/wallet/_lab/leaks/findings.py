"""What the tracer has found, in terms of the user's own files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Line:
    """A line of code. A library's `file` is named from the folder that it is imported from."""

    file: str
    number: int
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True)
class Step:
    """Something that a request did. In a library, `caller` is the user's line that led there."""

    request: int
    text: str
    line: Line
    caller: Line | None

    @property
    def nearest(self) -> Line:
        """The line that the user can change, if there is one."""
        return self.caller or self.line


@dataclass(frozen=True)
class Finding:
    """One line's write, and the later reads of it. With a `path`, input leaks along that."""

    place: str
    write: Step
    reads: list[Step]
    path: list[Step]

    @property
    def kind(self) -> str:
        return "leak" if self.path else "state"

    @property
    def message(self) -> str:
        if self.path:
            first, last = self.path[0].request, self.path[-1].request
            return f"input of request {first} reaches request {last}'s output through {self.place}"
        first, last = self.write.request, self.reads[0].request
        return f"request {last} reads what request {first} left in {self.place}"


@dataclass
class Outcome:
    """`failures` say which requests were not followed to their end, and why."""

    requests: int = 0
    findings: list[Finding] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
