"""Takes intermediates apart and makes them anew, as a holder of the app key can."""

from dataclasses import dataclass

from wallet._formats import crypto, messages
from wallet._formats.records import DIGEST, Record, frame, unframe
from wallet._provider.provisioning import body_key

CONTENTS = Record(
    "contents/2",
    request=DIGEST,
    caller=64,
    caller_id=messages.ID,
    values=[int],
    logs=int,
    proofs=int,
    salt=32,
)


def split_proofs(framed):
    proofs = []
    while framed:
        proof, framed = unframe(framed, "proofs", 0xFFFF)
        proofs.append(proof)
    return proofs


@dataclass(frozen=True)
class Opened:
    head: dict
    secret: bytes
    request: bytes
    caller: bytes
    caller_id: bytes
    values: list
    logs: bytes
    proofs: list
    salt: bytes

    @classmethod
    def of(cls, message, app_key):
        head, sealed = unframe(message, "intermediate")
        body = bytes(crypto.open_stream(body_key(app_key, head), sealed, "intermediate"))
        record, rest = unframe(body[32:], "intermediate")
        contents, parts = CONTENTS.decode(record, "intermediate"), []
        for length in (*contents["values"], contents["logs"]):
            parts.append(bytes(rest[:length]))
            rest = rest[length:]
        assert len(rest) == contents["proofs"]
        keys = messages.INTERMEDIATE.decode(head, "intermediate")
        carried = (parts[:-1], parts[-1], split_proofs(rest), contents["salt"])
        return cls(
            keys,
            body[:32],
            *(contents[key] for key in ("request", "caller", "caller_id")),
            *carried,
        )

    def seal(self, app_key, lengths=None, **head):
        """With `head` changed, and with `lengths` in place of the true ones."""
        head = messages.INTERMEDIATE.encode(**{**self.head, **head})
        proofs = b"".join(map(frame, self.proofs))
        true = {"values": [*map(len, self.values)], "logs": len(self.logs), "proofs": len(proofs)}
        whose = {"request": self.request, "caller": self.caller, "caller_id": self.caller_id}
        contents = CONTENTS.encode(**whose, **(true | (lengths or {})), salt=self.salt)
        body = b"".join([self.secret, frame(contents), *self.values, self.logs, proofs])
        return crypto.seal_stream(body_key(app_key, head), body, frame(head))
