"""The async front of the library: requests in, runs tracked, results out. No torch."""
