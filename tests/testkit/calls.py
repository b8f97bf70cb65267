"""Seals a call on a client's channel without sending it."""

from wallet._client.request import Draft


def channel_of(client):
    """That to its first node, which is opened if need be."""
    return client._pinned[1].of(client._nodes[0]).channel()


def sealed_call(client, name, event, timeout=None, receipt=True):
    policy, channel = client.app._policy, channel_of(client)
    draft = Draft(policy, policy.plan(name), event, timeout)
    return draft.call(client._pinned[1].appraiser, channel, channel.next_sequence(), receipt)
