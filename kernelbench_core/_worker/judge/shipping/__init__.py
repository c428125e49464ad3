"""Finding the calls that a kernel may be trusted with, as the guards of a package."""
