"""Results as one long table, and its Markdown, HTML and plots."""
