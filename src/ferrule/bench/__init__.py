"""The workloads and the client of `ferrule bench` and of the project's benchmarks."""
