"""What every layer shares: graphs, environments, results and errors."""

__version__ = "0.1.0"
