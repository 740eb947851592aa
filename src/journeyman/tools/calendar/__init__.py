"""A calendar, in an .ics file or on a CalDAV server."""
