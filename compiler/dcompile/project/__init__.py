"""A project's jobs as a whole, and the files rendered from them."""
