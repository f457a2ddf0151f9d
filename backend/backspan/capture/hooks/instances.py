"""Finds the live instances of some classes."""

import gc
from itertools import compress
from typing import Any


def instances_of(*classes: type) -> list[Any]:
    """A heap can have millions of objects, so this makes one pass, in C. What `gc.freeze` has hidden is not found."""
    kinds = list(classes)
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    # Classes are compared by id, since a metaclass may give them any equality.
    wanted = set(map(id, kinds))
    # A list that was made before this call and then held its result would be a cycle, which keeps all objects alive.
    objects = gc.get_objects()
    return list(compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))
