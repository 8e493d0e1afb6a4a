"""Dataset formats. Every format is one module with a `DatasetFormat` subclass, and one entry in `registry`."""
