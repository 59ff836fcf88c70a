"""From a reply to a score: the rules that benchmarks share."""
