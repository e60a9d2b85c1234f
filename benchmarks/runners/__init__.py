"""One module for each contestant. Each runs in a process of its own, and prints a report."""
