"""What is computed, and how it is cut into tasks. All of it is synchronous and runs on a lane."""
