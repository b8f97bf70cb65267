"""`wallet.hooks` under the names that AWS Lambda's SnapStart gives its hooks."""

from _wallet.api import hooks

register_before_snapshot = hooks.before_snapshot
register_after_restore = hooks.after_restore


def get_before_snapshot() -> hooks._Hooks:
    return hooks._before


def get_after_restore() -> hooks._Hooks:
    return hooks._after
