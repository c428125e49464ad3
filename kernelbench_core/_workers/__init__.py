"""The worker processes: how they are forked, spoken to, pooled and ended."""
