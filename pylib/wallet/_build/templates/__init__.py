"""Turns the template of a SAM or Serverless Framework project into a wallet.toml."""
