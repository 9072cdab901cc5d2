"""JSON pointers."""


def pointer_step(key: object) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")
