"""A handler with two bugs for `wallet leaks` to find. docs/leaks.md has its report."""

GREETING = "Dear {name}, we have charged the card {card}."
letters = 0


def fill(event, fields={}):  # noqa: B006
    fields.update(event)
    return GREETING.format(name=fields["name"], card=fields.get("card", "on file"))


def handler(event):
    global letters
    letters += 1
    return {"number": letters, "text": fill(event)}
