"""HTML pages. Each is one offline file that starts with a summary, with its figures beside it."""
