"""Self-contained SVG and HTML files: learning curves, and the page of a computation."""
