"""Changes to a PIL image under which attributes must stay the same."""

from PIL import Image, ImageOps

#: Each transform, and the clockwise rotation in degrees that it applies.
IMAGE_TRANSFORMS = {
    "identity": (lambda image: image, 0),
    "downscaled": (lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)), 0),
    "padded": (lambda image: ImageOps.expand(image, (0, 0, image.width // 2, 0), "gray"), 0),
    "rotated": (lambda image: image.rotate(-30, Image.BICUBIC, expand=True, fillcolor="gray"), 30),
}
