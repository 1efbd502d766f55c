"""Jobs that chain the others, and skip the stages that are finished."""
