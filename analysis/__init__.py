"""Message logs to metrics, figures and reports. It needs neither torch nor a running service."""
