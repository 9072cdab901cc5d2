"""A running model: the service, its jobs, and those who observe them."""
