"""The parts of benches/arena."""
