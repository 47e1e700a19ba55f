import pytest
import torch

from aurora.base.hardware import has_fast_bf16, has_int8

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("ceiling", "bf16", "int8"),
    [
        ("", True, True),
        ("AVX2", False, False),
        ("avx2", False, False),
        ("AVX2_VNNI", False, True),
        ("AVX512_CORE", False, False),
        ("AVX512_CORE_VNNI", False, True),
        ("AVX512_CORE_AMX", True, True),
    ],
)
def test_instructions_that_onednn_may_not_use_count_as_missing(monkeypatch, ceiling, bf16, int8):
    present = {"avx512_bf16": True, "avx512_vnni": True, "avx_vnni": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: present)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", ceiling)
    assert (has_fast_bf16(CPU), has_int8(CPU)) == (bf16, int8)
