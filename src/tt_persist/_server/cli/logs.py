"""Structured logs on standard error."""

import functools
import logging
import sys

import click

_LEVELS = ("debug", "info", "warn", "warning", "error", "fatal", "never")
LEVEL = click.Choice(_LEVELS, case_sensitive=False)
FORMAT = click.Choice(["pretty", "text", "json"], case_sensitive=False)


def configure_logs(level: str, format_: str, *, process: int | str | None = None) -> None:
    """Log to standard error. Each line names `process`, if this one is among several."""
    number = logging.FATAL + 1 if level == "never" else getattr(logging, level.upper())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(format_, process))
    handler.addFilter(RepeatedWarnings())
    # Libraries log only warnings and errors, since their debug logs hold SQL with its values.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING), force=True)
    logging.getLogger("tt_persist").setLevel(number)
    logging.captureWarnings(True)


class RepeatedWarnings(logging.Filter):
    """A filter that passes each warning once a second. In an outage, every request repeats it."""

    _STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({})))

    def __init__(self) -> None:
        super().__init__()
        self._second = 0
        self._written: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        if (second := int(record.created)) != self._second:
            self._second, self._written = second, set()
        extras = [item for item in vars(record).items() if item[0] not in self._STANDARD_FIELDS]
        warning = repr((record.name, record.msg, record.args, extras))
        is_new = warning not in self._written
        self._written.add(warning)
        return is_new


class _Formatter(logging.Formatter):
    """A formatter that loads structlog only for the first record, as most test servers log none."""

    def __init__(self, format_: str, process: int | str | None) -> None:
        super().__init__()
        self._format = format_
        self._fields = {} if process is None else {"process": str(process)}

    def format(self, record: logging.LogRecord) -> str:
        return self._structured.format(record)

    @functools.cached_property
    def _structured(self) -> logging.Formatter:
        from structlog import dev, processors, stdlib, typing

        rendering: list[typing.Processor]
        if self._format == "json":
            rendering = [processors.format_exc_info, processors.JSONRenderer()]
        else:
            # Rich tracebacks would show local variables, and so passwords and payloads.
            colors = self._format == "pretty" and sys.stderr.isatty()
            rendering = [
                dev.ConsoleRenderer(colors=colors, exception_formatter=dev.plain_traceback)
            ]
        return stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                stdlib.ExtraAdder(),
                lambda _logger, _method, event: {**event, **self._fields},
                stdlib.add_log_level,
                stdlib.add_logger_name,
                processors.TimeStamper(fmt="iso", utc=True),
            ],
            processors=[stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
