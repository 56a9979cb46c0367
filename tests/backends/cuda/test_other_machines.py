"""MIG slices, Volta and CUDA 12, on models of the driver."""

import dataclasses
import json
import uuid
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from autotune import Launch, Source
from autotune.cli import app, doctor
from autotune.conformance.architecture import device_model
from autotune.contract import DeviceError, Rejected

SLICE = uuid.UUID(int=7)


def test_a_mig_slice_is_looked_up_by_its_own_name(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from autotune.backends.cuda import nvml

    def handle(name):
        if name != f"MIG-{SLICE}":
            raise LookupError(name)
        return "slice"

    model = SimpleNamespace(
        NvmlError=LookupError,
        init_v2=list,
        device_get_handle_by_uuid=handle,
        device_get_compute_running_processes_v3={"slice": [1, 2, 3]}.get,
    )
    driver = SimpleNamespace(
        cuDeviceGet=lambda n: (0, n), cuDevicePrimaryCtxGetState=lambda n: (0, 0, 1)
    )
    monkeypatch.setattr(nvml, "nvml", model)
    monkeypatch.setattr(nvml, "driver", driver)
    assert nvml.other_processes(0, SLICE.hex) == 2


def test_a_small_slice_refuses_a_larger_cluster():
    launch = Launch(Source.inline("").kernel("k"), 8, 32, (), cluster=8)
    launch.require_fit(device_model("sm_90"))
    with pytest.raises(Rejected, match="in 2 blocks at most"):
        launch.require_fit(
            dataclasses.replace(device_model("sm_90"), name="H100 MIG 1g.10gb", multiprocessors=16)
        )


@pytest.mark.parametrize(
    ("driver", "capability", "major"), [(13000, 90, 13), (13000, 70, 12), (12080, 90, 12)]
)
def test_the_doctor_s_advice_follows_the_card_and_the_driver(
    monkeypatch, driver, capability, major
):
    def missing(name):
        raise DeviceError(f"no {name}")

    monkeypatch.setattr(doctor, "_driver_cuda", lambda: driver)
    monkeypatch.setattr(doctor, "_oldest_capability", lambda: capability)
    monkeypatch.setattr(doctor, "_run_kernel", missing)
    monkeypatch.setattr(doctor.importlib.metadata, "version", missing)
    findings = json.dumps(json.loads(CliRunner().invoke(app, ["doctor", "--json"]).stdout))
    assert f"[cuda{major}]" in findings
    assert ("a CUDA 12 build of PyTorch" in findings) == (major == 12)
