"""A file for each revision of the tables. A released one never changes."""
