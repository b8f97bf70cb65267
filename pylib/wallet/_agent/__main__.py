"""Starts the node agent. The guest's init runs this."""

import logging
import os
from pathlib import Path

from wallet._agent import api
from wallet._agent.routes import Routes
from wallet._agent.server import Server
from wallet.guest import Monitor

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
with Monitor() as monitor:
    # Linux hands init the arguments that it does not know as environment variables.
    token_digest = bytes.fromhex(os.environ[api.TOKEN_ARGUMENT])
    routes = Routes(monitor, store=Path("/store"), shelf=Path("/dev/vdb"))
    server = Server((api.GUEST_ADDRESS, api.GUEST_PORT), routes.table(), token_digest)
    logging.info(api.READY)
    server.serve_forever()
