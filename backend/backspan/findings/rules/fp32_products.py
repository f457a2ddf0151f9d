import re
from collections.abc import Iterator
from dataclasses import replace

from backspan.analysis.attribution.device_usage import DevicePart
from backspan.findings import device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import NONE, pick

_BF16 = Advice(
    "fp32_products",
    "Products run in fp32, with the tensor cores unused",
    "",
    "loss = criterion(model(x), y)",
    'with torch.autocast("cuda", dtype=torch.bfloat16):\n    loss = criterion(model(x), y)',
    (
        "The estimate takes these kernels to become twice as fast. Large ones gain more, and small ones less.",
        "Results change slightly.",
    ),
)
_WITHOUT_BF16 = replace(
    _BF16,
    before="loss = criterion(model(x), y)\nloss.backward()\noptimizer.step()",
    after='with torch.autocast("cuda", dtype=torch.float16):\n    loss = criterion(model(x), y)\n'
    "scaler.scale(loss).backward()\nscaler.step(optimizer)\nscaler.update()",
)
_BEFORE_AMPERE = re.compile(r"\b(V100|T4|RTX 20\d\d|TITAN|Quadro)\b", re.IGNORECASE)
_HAS_TENSOR_CORES = re.compile(
    r"\b(V100|T4|A\d{1,3}G?|L4|L[24]0S?|G?[HB][1-8]\d0?|RTX|TITAN V|MI[1-9]\d\d[A-Z]?)\b", re.IGNORECASE
)
# This rule is about specific kernels of the vendors' libraries, whose names give their precision.
_FP32 = re.compile(
    r"sgemm|scudnn|_f32f32_f32f32_f32"
    r"|(grad\w*_engine|convolve\w*)<float|winograd\w*<float, float|^Cijk_\w{4}_\w{4}_S_?B"
)
_REDUCED = re.compile(r"tensorop|tf32|bf16|fp16|half|s884|s1688|s16816", re.IGNORECASE)
_CONVOLUTION = re.compile(r"cudnn|grad|conv|fprop")
_AMD = re.compile(r"\bMI\d")
_SPEED_UP = 2
_MUCH_IDLE = 0.25


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    hardware = evidence.report.provenance.hardware or ""
    if not (evidence.on_device and _HAS_TENSOR_CORES.search(hardware)):
        return
    is_fp32 = evidence.recording.named(lambda name: _FP32.search(name) and not _REDUCED.search(name))
    kernels = pick(is_fp32, evidence.pieces.work, False)
    if not kernels.any():
        return
    work = evidence.pieces.work[kernels]
    name = evidence.recording.names[commonest(evidence.events.name[work], evidence.pieces.duration_ns[kernels])]
    facts = [
        f"{evidence.count(kernels):,.0f} fp32 product and convolution kernels a step take "
        f"{evidence.part(evidence.mean_us(kernels))}. The {hardware} has tensor cores.",
        f"The costliest is `{name.removeprefix('void ').partition('<')[0][:80]}`.",
    ]
    recoverable_us = evidence.true_us(kernels) * (1 - 1 / _SPEED_UP)
    site = evidence.costliest_site(kernels)
    idle = device_waits.part_us(evidence, DevicePart.IDLE).mean() / evidence.report.steps.mean_us
    # Name a line only if it has most of this time.
    site = site if evidence.mean_us(kernels & (evidence.site_of == site)) > evidence.mean_us(kernels) / 2 else NONE
    caveats = (f"The device is idle for {idle:.0%} of the profiled step. Faster kernels may only add to that.",)
    has_products = not _CONVOLUTION.search(name)
    advice = _advice(hardware, evidence.count(kernels), has_products)
    fix = Fix(kernels, share=1 - 1 / _SPEED_UP, keeps_launches=True)
    yield Candidate(advice, recoverable_us, facts, site, name, caveats=caveats if idle > _MUCH_IDLE else (), fix=fix)


def _advice(hardware: str, kernels: float, has_products: bool) -> Advice:
    these = f"these {kernels:,.0f} kernels"
    if _BEFORE_AMPERE.search(hardware):
        cure = (
            f"The {hardware} is not fast in bfloat16, so run {these} in float16 with `torch.autocast`. Scale "
            "the loss with a "
            "`torch.amp.GradScaler`, so that small gradients survive."
        )
        return replace(_WITHOUT_BF16, cure=cure)
    cure = f"Run {these} in bfloat16 with `torch.autocast`."
    if not _AMD.search(hardware):
        switch = (
            '`torch.set_float32_matmul_precision("high")`'
            if has_products
            else "`torch.backends.cudnn.allow_tf32 = True`"
        )
        cure += f" To keep fp32 tensors, {switch} lets the {hardware} compute them in TF32."
    return replace(_BF16, cure=cure)
