"""The Observer (sender): maps observations to messages, and learns only from feedback on them."""
