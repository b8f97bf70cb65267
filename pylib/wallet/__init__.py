"""Confidential serverless computing on AMD SEV-SNP."""

import importlib
from typing import TYPE_CHECKING

from wallet._errors import (
    CallerError,
    CallerRefused,
    FunctionError,
    OutcomeUnknown,
    StaleApp,
    Unavailable,
    VerificationError,
    WalletError,
)

if TYPE_CHECKING:
    from wallet._client.app import App
    from wallet._client.async_client import AsyncClient
    from wallet._client.caller import Caller
    from wallet._client.client import Client
    from wallet._client.receipt import Receipt
    from wallet._formats.secrets import Secret
    from wallet._provider.provider import Provider
else:
    # Each class is imported when it is first used, since imports are slow in an emulated guest.
    _MODULES = {
        "App": "_client.app",
        "AsyncClient": "_client.async_client",
        "Caller": "_client.caller",
        "Client": "_client.client",
        "Provider": "_provider.provider",
        "Receipt": "_client.receipt",
        "Secret": "_formats.secrets",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"wallet.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "App",
    "AsyncClient",
    "Caller",
    "CallerError",
    "CallerRefused",
    "Client",
    "FunctionError",
    "OutcomeUnknown",
    "Provider",
    "Receipt",
    "Secret",
    "StaleApp",
    "Unavailable",
    "VerificationError",
    "WalletError",
]
