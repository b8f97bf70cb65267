"""Deploys examples/secrets from the folder `built`, logs in, and prints the result's keys."""

import os

from wallet import Client, Provider, Secret
from wallet.guest import Monitor

os.environ |= {"PASSWORD": "open sesame", "SESSION_KEY": "k" * 32, "PAYMENT_KEY": "p" * 32}
provider = Provider("built")
with Monitor() as monitor:
    app, build = provider.deploy(monitor), provider.build()

    def trustlet(name, links=()):
        zygote = monitor.create_zygote(build.zygotes[name])
        return zygote.create_trustlet(build.functions[name], links)

    event = {"password": Secret("open sesame", operations=["compare"])}
    request = Client(monitor, app).seal("login", event)
    reply = trustlet("login", [trustlet("wallet.io")]).invoke(request.data)
    print(*request.open(reply).value)
    provider.withdraw(monitor)
