"""The storage code that runs both in a trustlet, as `_wallet.store`, and on the host.

So it imports nothing else of Wallet's. docs/network-and-storage.md describes its formats.
"""
