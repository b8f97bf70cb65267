"""Gets the host's certificates through Linux's sev-guest driver."""

import tempfile
from functools import cache
from pathlib import Path

from wallet._errors import Unavailable

_REPORTS = "/sys/kernel/config/tsm/report"


@cache
def certificate_table() -> bytes:
    """The table that comes with an extended report. It is empty if the host supplies none."""
    try:
        report = Path(tempfile.mkdtemp(dir=_REPORTS))
        try:
            (report / "privlevel").write_bytes((report / "privlevel_floor").read_bytes())
            (report / "inblob").write_bytes(bytes(64))
            return (report / "auxblob").read_bytes()
        finally:
            report.rmdir()
    except OSError as error:
        raise Unavailable(f"the sev-guest driver gave no certificates: {error}") from error
