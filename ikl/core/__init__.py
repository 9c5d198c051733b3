"""What every layer shares: graphs, environments, results and errors."""
