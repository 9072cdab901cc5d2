"""Regular languages with intersection and complement, which the grammar and the closer share."""
