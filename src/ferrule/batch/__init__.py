"""`ferrule extract`: rows in, results out in order, and a way to go on after any interruption."""
