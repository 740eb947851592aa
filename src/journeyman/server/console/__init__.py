"""The web console: pages rendered on the server, whose buttons call the API."""
