"""More than one engine: replicas behind one port, and workers under NVIDIA Dynamo."""
