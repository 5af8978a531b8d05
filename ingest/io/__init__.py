"""Getting bytes from files and servers."""
