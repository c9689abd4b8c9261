"""The analysis of several senders and receivers: links, dialects and members that are reset."""
