"""Probing a kernel that has passed, for the inputs outside its task on which it fails."""
