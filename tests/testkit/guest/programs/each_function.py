"""Prints what each function of the built app in `app` gives for the event in its argument."""

import json
import sys

from wallet import Client, Provider
from wallet.guest import Monitor

provider = Provider("app")
build = provider.build()
with Monitor() as monitor:
    app = provider.deploy(monitor, build=build)
    (image,) = set(build.zygotes.values())
    zygote = monitor.create_zygote(image)
    for name, bundle in build.functions.items():
        request = Client(monitor, app).seal(name, json.loads(sys.argv[1]))
        result = request.open(zygote.create_trustlet(bundle).invoke(request.data))
        print(json.dumps(result.value))
    provider.withdraw(monitor)
