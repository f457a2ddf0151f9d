"""Which of torch's optimizers take `fused=True`."""

HAVE_FUSED = ("Adam", "AdamW", "SGD")
# Torch fuses Adagrad on a CPU in every supported version, and on a GPU only in the latest.
FUSED_ON_HOST = ("Adagrad",)


def can_fuse(optimizer: str, *, on_device: bool) -> bool:
    return optimizer in HAVE_FUSED or (optimizer in FUSED_ON_HOST and not on_device)
