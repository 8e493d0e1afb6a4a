"""Operating-system services: files, CPU and memory limits, concurrency, downloads, signals and progress bars."""
