"""Sets up `logging` as Lambda does, at the moment that something imports it."""

import json
import os
import sys
import time
from functools import wraps
from typing import Any

from _wallet import exchange, importer

_TEXT = "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s"
_TIME = "%Y-%m-%dT%H:%M:%S"
# Attributes of a record that formatters and `_tag` add, and that are no part of its `extra`.
_ADDED = {"message", "asctime", "aws_request_id", "tenant_id"}

# The module, and the handler on its root logger, once they exist.
_logging: Any = None
_handler: Any = None


def install() -> None:
    """Have the root logger get its handler before any other code sees it."""
    importer.after_import["logging"] = attach
    if logging := sys.modules.get("logging"):
        attach(logging)


def attach(logging: Any) -> None:
    global _logging, _handler
    # A function may have a module of that name.
    if not importer.is_standard(logging.__file__):
        return

    class LambdaLoggerHandler(logging.Handler):  # type: ignore[misc]
        def emit(self, record: Any) -> None:
            try:
                sys.stdout.write(self.format(record).removesuffix("\n") + "\n")
            except Exception:
                self.handleError(record)

    _logging, _handler = logging, LambdaLoggerHandler()
    _handler.addFilter(_tag)
    logging.Formatter.converter = time.gmtime
    _handler.setFormatter(logging.Formatter(_TEXT, _TIME))
    logging.root.addHandler(_handler)
    logging.basicConfig = _keeping_level(logging.basicConfig)
    configure()


def configure() -> None:
    """Follow the variables, which a zygote learns only with its function."""
    if _logging is None:
        return
    if os.environ.get("AWS_LAMBDA_LOG_FORMAT", "").upper() == "JSON":
        formatter = _logging.Formatter(datefmt=f"{_TIME}Z")
        formatter.format = lambda record: _as_json(record, formatter)
        _handler.setFormatter(formatter)
    if (level := _level()) is not None:
        _logging.root.setLevel(level)


def _level() -> Any:
    name = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "").upper()
    return _logging.getLevelNamesMapping().get("DEBUG" if name == "TRACE" else name)


def _keeping_level(basic_config: Any) -> Any:
    """`basicConfig` does nothing once there is a handler, and the lines asked for would be lost."""

    @wraps(basic_config)
    def configure_basics(**options: Any) -> None:
        is_untouched = _logging.root.handlers[:1] == [_handler] and _level() is None
        if is_untouched and options.get("level") is not None:
            _logging.root.setLevel(options["level"])
        basic_config(**options)

    return configure_basics


def _tag(record: Any) -> bool:
    record.aws_request_id = exchange.context()[0] if exchange._description else ""
    record.tenant_id = None
    return True


def _as_json(record: Any, formatter: Any) -> str:
    is_structured = isinstance(record.msg, dict) and not record.args
    line = {
        "timestamp": formatter.formatTime(record, formatter.datefmt),
        "level": _logging.getLevelName(min(max(record.levelno, 0), 50) // 10 * 10),
        "message": record.msg if is_structured else record.getMessage(),
        "logger": record.name,
        "requestId": getattr(record, "aws_request_id", None),
    }
    kind, error, traceback = record.exc_info or (None, None, None)
    if kind:
        line |= {
            "stackTrace": _logging.traceback.format_tb(traceback),
            "errorType": kind.__name__,
            "errorMessage": str(error),
            "location": f"{record.pathname}:{record.funcName}:{record.lineno}",
        }
    # Lambda's line has the name of the asyncio task too.
    usual = {*vars(_logging.LogRecord("", 0, "", 0, "", (), None)), *_ADDED, *line} - {"taskName"}
    line |= {key: value for key, value in vars(record).items() if key not in usual}
    present = {key: value for key, value in line.items() if value is not None}
    return json.dumps(present, ensure_ascii=False, default=str)
