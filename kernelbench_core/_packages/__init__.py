"""Self-testing task packages: their base class and fixtures, and running one in a worker."""
