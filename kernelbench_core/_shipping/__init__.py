"""From a kernel that passed to a package that stands alone."""
