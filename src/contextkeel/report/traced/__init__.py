"""What `contextkeel trace` says of a trace, as plain data for the terminal, the JSON and the page."""
