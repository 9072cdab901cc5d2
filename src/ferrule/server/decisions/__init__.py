"""The routes that answer typed questions."""
