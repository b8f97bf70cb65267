"""Starts the node agent. The guest's init runs this."""

import logging
import os
import threading
import time

from wallet._agent.deployments import Deployments
from wallet._agent.images import Images
from wallet._agent.routes import Routes
from wallet._errors import WalletError
from wallet._formats import api
from wallet.guest import Monitor

_TRIM_SECONDS = 30

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
# Linux hands init the arguments that it does not know as environment variables.
features = os.environ.get(api.FEATURES_ARGUMENT, "").split(",")
token_digest = bytes.fromhex(os.environ[api.TOKEN_ARGUMENT])
registry = api.REGISTRY_SERVICE if "registry" in features else None
with Monitor() as monitor:
    images = Images(monitor.scheduler, "/store", "/dev/vdb", registry)
    routes = Routes(monitor, images, Deployments(monitor, token_digest, "tenants" in features))
    servers = [routes.listen((api.GUEST_ADDRESS, api.GUEST_PORT))]
    if "public" in features:
        servers.append(routes.listen((api.GUEST_ADDRESS, api.PUBLIC_PORT), public=True))
    for server in servers:
        # The interval is only for noticing a shutdown, and a node has none but the VM's.
        threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
    logging.info(api.READY)
    while True:
        time.sleep(_TRIM_SECONDS)
        try:
            monitor.scheduler.trim()
        except WalletError as error:
            logging.info("could not trim: %r", error)
