import logging

from tt_persist._server.cli.logs import RepeatedWarnings


def test_only_a_warning_that_repeats_within_its_second_is_dropped():
    passes = RepeatedWarnings().filter

    def record(created, level=logging.WARNING, **extra):
        fields = {"msg": "The database is unavailable", "levelno": level, "created": created}
        return logging.makeLogRecord(fields | extra)

    assert passes(record(10.1, cause="refused"))
    assert not passes(record(10.9, cause="refused"))
    assert passes(record(10.9, cause="read-only"))
    assert passes(record(11.0, cause="refused"))
    assert passes(record(11.1, logging.ERROR))
    assert passes(record(11.2, logging.ERROR))
