"""The torch modules that are trained.

Attribute names are the tensor names of `checkpoint.safetensors`. Renaming one requires a new checkpoint format version
and an entry in `lookonce.training.tensor_names`. The construction order of layers determines their seeded initial
weights.
"""
