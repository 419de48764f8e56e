"""Structured logs on standard error."""

import logging
import sys

import click
import structlog

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
    "never": logging.CRITICAL + 1,
}
LEVEL = click.Choice(list(_LEVELS), case_sensitive=False)
FORMAT = click.Choice(["pretty", "text", "json"], case_sensitive=False)


def configure_logs(level: str, format_: str) -> None:
    rendering: list[structlog.typing.Processor]
    if format_ == "json":
        rendering = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # Plain tracebacks: the rich ones show local variables, and so passwords and payloads.
        rendering = [
            structlog.dev.ConsoleRenderer(
                colors=format_ == "pretty" and sys.stderr.isatty(),
                exception_formatter=structlog.dev.plain_traceback,
            )
        ]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                structlog.processors.TimeStamper(fmt="iso", utc=True),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    # Libraries speak only of trouble: their debug logs hold statements with their values.
    logging.basicConfig(handlers=[handler], level=max(_LEVELS[level], logging.WARNING), force=True)
    logging.getLogger("tt_persist").setLevel(_LEVELS[level])
    logging.captureWarnings(True)
