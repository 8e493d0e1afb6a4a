"""The pretrained models: their specs, the download and caching of their files, and the resolution of names."""
