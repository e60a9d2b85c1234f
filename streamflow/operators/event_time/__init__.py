"""Operators that go by the times in records. All times here are whole microseconds."""
