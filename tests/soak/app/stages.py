import zlib

from wallet import objects


def make(event):
    view = objects.get(objects.create(event["length"]))
    view[:] = bytes([event["byte"]]) * len(view)
    return view


def same(event):
    return event


def sums(event):
    return [zlib.crc32(branch) for branch in event]
