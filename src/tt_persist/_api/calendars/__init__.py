"""The parsing of cron strings and calendars, and the search for their times."""
