"""Ferrule as a worker under NVIDIA Dynamo's frontend. It needs the extra `dynamo`."""
