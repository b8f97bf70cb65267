"""What a provider has of one app on its own machine, while it holds the key file's lock."""

from collections.abc import Sequence
from pathlib import Path

from wallet._client.app import App
from wallet._client.caller import Caller, own_file
from wallet._errors import VerificationError, WalletError
from wallet._provider.history import History
from wallet._provider.keys import Keys
from wallet._provider.known import Known
from wallet._provider.sites import Site
from wallet._system.home import home


class Estate:
    """A `throwaway` app leaves nothing in WALLET_HOME."""

    def __init__(self, keys: Keys, key_file: Path, app_file: Path, throwaway: bool) -> None:
        self._locked: Keys | None = keys
        self._key_file, self.app_file, self.throwaway = key_file, app_file, throwaway
        folder = None if throwaway else home("releases", keys.app.hex()[:32])
        self.history, self.known = History(folder, keys.derive(b"history key")), Known(folder)

    @property
    def keys(self) -> Keys:
        # Keys that were read before another's rotation would undo it.
        if self._locked is None:
            raise WalletError("the rollout has ended: use it inside its `with` block")
        return self._locked

    def release(self) -> None:
        self._locked = None

    def apps(self, sites: Sequence[Site] = (), *, rotate: bool = False) -> list[App]:
        """The app's files, here and on `sites`, the newest first. The keys catch up with them."""
        found = [app for app in (self._saved(), *(site.app for site in sites)) if app]
        self.keys.learn(found, [site.roster for site in sites])
        if self.keys.is_stale and not rotate:
            raise WalletError(
                f"{self._key_file} is from before a key rotation that the app file or a node "
                "records: use the newer key file, or if that is lost, run `wallet deploy "
                "--rotate-key`"
            )
        return sorted(found, key=lambda app: -app._issued)

    def own_caller(self) -> Caller:
        """The provider's credential, which clients on this machine find from now on."""
        caller = self.keys.own_caller()
        if not self.throwaway:
            home("callers")
            caller.save(own_file(caller.app))
        return caller

    def _saved(self) -> App | None:
        """The app file so far, which another app's must not replace."""
        if not self.app_file.exists():
            return None
        try:
            saved = App.load(self.app_file)
        except VerificationError as error:
            raise WalletError(
                f"{self.app_file} cannot be read ({error}): restore it, or move it away to deploy "
                "without its record of earlier code. The key file keeps the app's identity"
            ) from error
        if saved.id != self.keys.app.hex():
            raise WalletError(
                f"{self.app_file} is of the app {saved.id[:16]}, but {self._key_file} holds other "
                "keys: use that app's key file, or delete the app file to start a new app"
            )
        return saved
