"""Loading, validating, converting and splitting labeled datasets.

Annotations are loaded into `Found`, the same type that models return.
"""
