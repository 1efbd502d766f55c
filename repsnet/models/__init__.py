"""The model interface, the table of families, and what the families share."""
