"""`wallet bench`: Wallet against its baselines, as docs/performance.md describes.

The experiments are in `guest`, and run inside a node. The other modules prepare what they need,
do for them what only the host can, and report the results.
"""

EXPERIMENTS = (
    "start",
    "warm",
    "sebs",
    "gramine",
    "chain",
    "parallel",
    "payload",
    "density",
    "functions",
    "secrets",
)
HOST_EXPERIMENTS = ("crypto",)
# These call the node from its host.
CALLER_EXPERIMENTS = ("apps", "served", "loaded", "fair")
# Ends the name of a function's twin that runs on Gramine.
ON_GRAMINE = ".gramine"
