"""A sketch or feature map as one tensor of bytes, in the format of `gpusketch.save`, and back.

Bytes are what `.half()` leaves alone, `state_dict` carries and DistributedDataParallel broadcasts. The tensor is
the truth: the object built from it is a cache, which a write to the tensor drops.
"""

import io
from typing import Any
from weakref import WeakKeyDictionary

import torch

from gpusketch.features.feature_map import FeatureMap
from gpusketch.io.archive import read_archive_from, write_archive
from gpusketch.io.map_records import map_from, map_record, sketch_from, sketch_record
from gpusketch.io.saving import reporting_damage
from gpusketch.sketches.base import Sketch

Source = Sketch | FeatureMap
# Without its seed and with its text padded, a record's size depends on its shape alone, as a broadcast requires.
TEXT_BYTES = 4096
_built: "WeakKeyDictionary[Any, dict[int, tuple[int, Source]]]" = WeakKeyDictionary()


def packed(source: Source) -> torch.Tensor:
    record = sketch_record(source) if isinstance(source, Sketch) else map_record(source)
    record.get("sketch", record)["seed"] = None
    write_archive(file := io.BytesIO(), record, TEXT_BYTES)
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8).clone()


def unpacked(tables: torch.Tensor) -> Source:
    version = 0 if tables.is_inference() else tables._version
    by_offset = _built.setdefault(tables.untyped_storage(), {})
    if (known := by_offset.get(int(tables.storage_offset()))) is None or known[0] != version:
        record = read_archive_from(io.BytesIO(tables.cpu().numpy().tobytes()), "the layer's `tables`")
        with reporting_damage("the layer's `tables`"):
            known = version, sketch_from(record) if "dims" in record else map_from(record)
        by_offset[int(tables.storage_offset())] = known
    return known[1]
