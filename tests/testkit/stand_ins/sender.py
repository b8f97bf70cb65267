"""A client and a guest that check nothing, so that each refusal is the monitor's own."""

from functools import cached_property

from wallet._client.channel import Channel
from wallet._client.request import Draft
from wallet._formats.policy import Plan
from wallet._formats.routing import route

from testkit.stand_ins.host_monitor import appraiser, rule


class Sender:
    """Pins the policy that `tenant` has now, and keeps the functions that `host` has of it."""

    def __init__(self, host, tenant, caller=None):
        self.host, self.policy, self.caller = host, tenant.policy, caller
        self.appraiser, app = appraiser(host, tenant.platform), self.policy.app
        here = (name for name in self.policy.functions if (app, name) in host.bundles)
        self.handles = {name: host.handle(app, name, tenant.version) for name in here}

    @cached_property
    def channel(self):
        return Channel(self.host, self.appraiser.attest(), self.policy.app, self.caller)

    def draft(self, name="score", event=1, timeout=None):
        plan = self.policy.entries.get(name) or Plan(name, (rule(name),))
        return Draft(self.policy, plan, event, timeout)

    def one_shot(self, *args):
        return self.draft(*args).one_shot(self.appraiser, self.caller)

    def call(self, *args, receipt=False):
        sequence = self.channel.next_sequence()
        return self.draft(*args).call(self.appraiser, self.channel, sequence, receipt)

    def send(self, message):
        """The monitor's answer."""
        if handle := self.handles.get(route(message).name):
            return self.host.run(handle, message)
        return self.host.run_chain(self.handles, message)

    def run(self, request):
        return request.open(self.send(request.data))
