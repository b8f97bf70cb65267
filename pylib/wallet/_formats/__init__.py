"""What Wallet's parts agree on: records, policies, manifests and HTTP constants. No I/O."""
