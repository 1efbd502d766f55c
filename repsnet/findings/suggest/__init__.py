"""Drafts a findings vocabulary from a team's own reports."""
