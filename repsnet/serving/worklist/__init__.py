"""The worklist: its pages and routes, who may use them, and its work in the background."""
