"""Image annotation, charts and self-contained HTML pages."""
