"""Each module is a group of cases, and runs in a process of its own."""
