"""A model's code runs in a sandbox, and never in this process."""
