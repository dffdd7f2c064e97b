"""The anonymizer for users' text: find the cues, then rewrite their sentences."""
