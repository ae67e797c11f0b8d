"""What every door shares: its sockets and limits, the arriving message, and the way to the filter."""
