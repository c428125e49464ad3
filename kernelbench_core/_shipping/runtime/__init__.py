"""Guards, operators and loading. These modules need only torch."""
