"""Back ends that compute a model's steps, and the choice among them."""
