"""The parts that families are put together from."""
