"""Three stages that pass a picture along as a data object, so that no stage copies it."""

from wallet import objects


def draw(event):
    side = event.get("side", 1024)
    picture = objects.get(objects.create(side * side))
    for row in range(side):
        picture[row * side : (row + 1) * side] = bytes([row % 256]) * side
    return picture


def check(picture):
    if not picture:
        raise ValueError("the picture is empty")
    return picture


def measure(picture):
    return {"pixels": len(picture), "brightest": max(picture), "darkest": min(picture)}
