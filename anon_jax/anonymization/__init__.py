"""The anonymizer, its attacker, its rewards and its evaluation."""
