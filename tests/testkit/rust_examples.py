"""The Rust programs that tests run on the host."""

import subprocess
from functools import cache

from wallet._build.firmware import CHECKOUT


@cache
def example(name):
    """Built with the profile and features of `cargo test --workspace`, so as to reuse its work."""
    command = ["cargo", "build", "--quiet", "--profile=test", "--workspace", "--example", name]
    command += ["--config", 'profile.dev.panic="unwind"']  # as for tests, or all is built twice
    subprocess.run(command, cwd=CHECKOUT, check=True)
    return CHECKOUT / "target/debug/examples" / name
