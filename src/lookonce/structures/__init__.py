"""The data types that every layer shares: `Found`, `Row`, `Frame` and `Skeleton`, and operations on them."""
