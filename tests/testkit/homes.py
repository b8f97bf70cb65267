"""Keeps the tests away from the user's keys, apps, nodes and stored data."""

from wallet._system.home import home


def own_home(folder, monkeypatch):
    """Moves WALLET_HOME to the new `folder`. Only the caches, which take minutes, come along."""
    folder.mkdir()
    (folder / "cache").symlink_to(home("cache").resolve())
    monkeypatch.setenv("WALLET_HOME", str(folder))
    return folder
