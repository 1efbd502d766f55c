"""The worklist's database: studies, drafts, signed reports, their delivery and the audit trail."""
