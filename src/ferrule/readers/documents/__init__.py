"""Files that are one text each, with the places of their words."""
