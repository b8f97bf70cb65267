"""The shell, its tools and the system's libraries."""

import ctypes
import subprocess
import tempfile
from ctypes.util import find_library
from pathlib import Path

SCRIPT = r"""#!/usr/bin/env bash
set -euo pipefail
declare -A count=([b]=2 [a]=1)
mkdir -p in/deep out
for name in "${!count[@]}"; do echo "$name ${count[$name]}" > "in/deep/$name.txt"; done
/bin/tar czf all.tgz in
/usr/bin/gzip -dc all.tgz | tar x -C out
while read -r line; do
    [[ $line =~ ^([a-z]) ]] && sed "s/^/${BASH_REMATCH[1]^^}/" <<< "$line"
done < <(find out -name '*.txt' -print0 | sort -z | xargs -0 /bin/grep -h .) |
    awk '{ printf "%s=%d ", $1, $2 * 2 }'
"""


def check_a_bash_script_has_its_tools():
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "script")).write_text(SCRIPT)
        script.chmod(0o755)
        for command in ([script], ["/bin/bash", script], ["/usr/bin/bash", script]):
            done = subprocess.run(command, cwd=folder, capture_output=True, env={"PATH": "/bin"})
            assert (done.stdout, done.stderr) == (b"Aa=2 Bb=4 ", b"")


def check_libraries_are_found_by_their_short_names():
    names = [find_library(name) for name in ("m", "ssl", "stdc++", "none-such")]
    assert names == ["libm.so.6", "libssl.so.3", "libstdc++.so.6", None]
    assert ctypes.CDLL(names[1]).TLS_method
