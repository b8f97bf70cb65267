"""Makes the calls that the event lists, and gives what each returns or raises."""

import nosql
import storage
from wallet import state

PARTS = {"files": storage.storage(), "tables": nosql.nosql(), "state": state}


def call(target, arguments, options):
    part, method = target.split(".")
    try:
        return getattr(PARTS[part], method)(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def handler(event):
    return [call(*each) for each in event]
