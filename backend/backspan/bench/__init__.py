"""Times one derivative by several strategies. Runs in the user's interpreter: standard library and torch only."""
