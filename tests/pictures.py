import base64
import io

from PIL import Image, ImageDraw


def disc(colour, size=(96, 64)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((0, 0, size[1], size[1]), colour)
    return image


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(content):
    return (
        "data:image/png;base64," + base64.b64encode(content if isinstance(content, bytes) else saved(content)).decode()
    )
