"""Handlers, and what AWS's own runtime client gives for each. A slow test checks the latter."""

import re

MARSHALLING = """
import collections, enum
from decimal import Decimal

Point = collections.namedtuple("Point", "x y")
class Colour(str, enum.Enum): RED = "red"
class Size(enum.IntEnum): BIG = 3
class Ratio(float): pass
class Row:
    def _asdict(self): return {"total": Decimal("7.25")}

def handler(event, context): return eval(event)
"""
RESULTS = {
    "{'price': Decimal('12.5'), 'count': Decimal(3)}": {"price": 12.5, "count": 3},
    "Decimal('0.1')": 0.1,
    "[Decimal('12.0'), Decimal('1E+3'), Decimal('-0.0')]": [12.0, 1000.0, -0.0],
    "(Decimal(10**37 + 1), Decimal(1) / 3)": [10**37 + 1, 1 / 3],
    "[Decimal('-sNaN'), Decimal('-Infinity')]": [float("nan"), float("-inf")],
    "{'at': [Point(1, Decimal(2))]}": {"at": [{"x": 1, "y": 2}]},
    "Row()": {"total": 7.25},
    "{Colour.RED: [Colour.RED, Size.BIG, Ratio(0.5)]}": {"red": ["red", 3, 0.5]},
    "collections.defaultdict(list, a=collections.Counter('bb'))": {"a": {"b": 2}},
    "None": None,
}
REFUSED = {
    "{'a': [Decimal(1), {2}]}": "result['a'][1] has the type set",
    "Point(1, object())": "result['y'] has the type object",
    "{'a': {Decimal(1): 2}}": "a key of result['a'] has the type decimal.Decimal",
    "(part for part in 'ab')": "Wallet has no streamed replies",
}

LOGGING = """
import logging, warnings

log = logging.getLogger()
handlers = len(log.handlers)
log.setLevel(log.level if log.level != logging.WARNING else logging.INFO)

def handler(event, context):
    log.debug("detail")
    log.info("order %s stored", 7)
    logging.getLogger("shop").warning({"left": 2}, extra={"item": "tea", "set": {1}})
    context.log("raw\\n")
    warnings.warn("old")
    try:
        {}["key"]
    except KeyError:
        log.exception("lost")
    return [handlers, context.aws_request_id]
"""
_TRACEBACK = '  File "function.py", line 15, in handler\n'
_START = {"timestamp": "TIME", "logger": "root", "requestId": "ID"}
TEXT_LINES = [
    "[INFO]\tTIME\tID\torder 7 stored",
    "[WARNING]\tTIME\tID\t{'left': 2}",
    "[ERROR]\tTIME\tID\tlost",
]
JSON_LINES = [
    _START | {"level": "DEBUG", "message": "detail"},
    _START | {"level": "INFO", "message": "order 7 stored"},
    _START
    | {"level": "WARNING", "message": {"left": 2}, "logger": "shop", "item": "tea", "set": "{1}"},
    _START
    | {"level": "ERROR", "message": "lost", "errorType": "KeyError", "errorMessage": "'key'"}
    | {"location": "function.py:handler:17", "stackTrace": [_TRACEBACK]},
]
JSON_VARIABLES = {"AWS_LAMBDA_LOG_FORMAT": "JSON", "AWS_LAMBDA_LOG_LEVEL": "TRACE"}


def records(log, request):
    """The lines of `log` that `logging` wrote, without what differs between runs or runtimes."""
    log = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3})?Z", "TIME", log.replace(request, "ID"))
    log = re.sub(r"/[\w/.-]*/function\.py", "function.py", log)
    log = re.sub(r'(in handler\\n).*?(?<!\\)("\])', r"\1\2", log)
    return [line for line in log.splitlines() if re.match(r'\[[A-Z]+\]\t|\{"timestamp"', line)]


CONTEXT = """
def handler(event, context):
    names = [name for name in dir(context) if not name.startswith("_")]
    identity = context.identity
    empty = [identity.cognito_identity_id, identity.cognito_identity_pool_id, context.w3c()]
    return [names, [*empty, context.client_context, context.tenant_id], repr(context)[:30]]
"""
CONTEXT_NAMES = {
    *("aws_request_id", "client_context", "function_name", "function_version", "identity", "log"),
    *("get_remaining_time_in_millis", "invoked_function_arn", "log_group_name", "log_stream_name"),
    *("memory_limit_in_mb", "tenant_id", "w3c"),
}
CONTEXT_REST = [[None, None, {}, None, None], "LambdaContext([aws_request_id="]
