"""Reading cron strings and calendars, and finding their times, for workflows and schedules."""
