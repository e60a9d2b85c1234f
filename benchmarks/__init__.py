"""Standard jobs, run beside a hand-written loop and the peers. See docs/performance.md."""
