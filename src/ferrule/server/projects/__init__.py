"""The projects of the page's Extract view. Only `routes` and `worker` are imported at a server's start."""
