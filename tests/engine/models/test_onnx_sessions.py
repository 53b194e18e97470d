"""Output activations of other people's ONNX graphs, DirectML's limits, and pinned encoders."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from scipy import special

from delineo_engine.core.errors import DelineoError
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners import devices
from delineo_engine.models.runners.runner import Runner
from delineo_engine.services.models import AddModelRequest, add_model
from tiny_models import GLEASON_TASK, LESION_TASK, NUCLEI_TASK, make_tiny_card

onnx = pytest.importorskip("onnx")
BATCH = np.random.default_rng(1).standard_normal((1, 3, 32, 48), np.float32)


def write_model(directory, task, operators):
    """A 1 x 1 convolution, followed by `operators`."""
    card, helper = make_tiny_card("student", task).model_copy(update={"network": {}}), onnx.helper
    weights = np.random.default_rng(0).standard_normal((card.task.output_channels, 3, 1, 1))
    nodes = [helper.make_node("Conv", ["input", "weights"], ["0"])]
    for index, operator in enumerate(operators):
        attributes = {"axis": 1} if operator == "Softmax" else {}
        nodes.append(helper.make_node(operator, [str(index)], [str(index + 1)], **attributes))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)]
        for name in ("input", str(len(operators)))
    )
    tensors = [onnx.numpy_helper.from_array(weights.astype(np.float32), "weights")]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    directory.mkdir()
    onnx.save(model, directory / "model.onnx")
    (directory / "card.json").write_text(card.model_dump_json())
    return directory, np.einsum("oc,bchw->bohw", weights[..., 0, 0], BATCH)


@pytest.mark.parametrize("task", [LESION_TASK, NUCLEI_TASK, GLEASON_TASK])
@pytest.mark.parametrize("operators", [[], ["Sigmoid"], ["Sigmoid", "Identity"]])
def test_a_final_sigmoid_is_inverted(tmp_path, task, operators):
    directory, expected = write_model(tmp_path / "model", task, operators)
    for model in (
        load_model(directory),
        load_model(add_model(AddModelRequest(str(directory))).directory),
    ):
        assert Runner(model, "cpu").predict_logits(BATCH) == pytest.approx(expected, abs=0.02)


def test_a_final_softmax_over_classes_is_not_applied_twice(tmp_path):
    directory, logits = write_model(tmp_path / "model", GLEASON_TASK, ["Softmax"])
    actual = special.softmax(Runner(load_model(directory), "cpu").predict_logits(BATCH), axis=1)
    assert actual == pytest.approx(special.softmax(logits, axis=1), abs=1e-5)


@pytest.mark.parametrize("task", [LESION_TASK, NUCLEI_TASK])
def test_a_softmax_over_independent_maps_is_refused(tmp_path, task):
    directory, _ = write_model(tmp_path / "model", task, ["Softmax"])
    with pytest.raises(DelineoError, match="end in a softmax"):
        add_model(AddModelRequest(str(directory)))


@pytest.fixture
def directml(monkeypatch):
    """Replaces the provider with a CPU session that enforces DirectML's documented limits."""
    create_session = onnxruntime.InferenceSession

    class Session:
        can_start = True

        def __init__(self, weights, options, providers, **_):
            if providers == [devices.DIRECTML_PROVIDER]:
                assert self.can_start
                assert not options.enable_mem_pattern
                assert options.execution_mode == onnxruntime.ExecutionMode.ORT_SEQUENTIAL
            self._session = create_session(weights, options, ["CPUExecutionProvider"])
            self._lock = threading.Lock()
            self.get_providers, self.get_inputs = lambda: providers, self._session.get_inputs

        def run(self, *arguments):
            assert self._lock.acquire(blocking=False), "run was called from two threads at once"
            time.sleep(0.01)
            self._lock.release()
            return self._session.run(*arguments)

    monkeypatch.setattr(devices, "find_gpu", lambda: None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [devices.DIRECTML_PROVIDER])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return Session


@pytest.mark.usefixtures("directml")
def test_directml_gets_one_call_at_a_time(tmp_path):
    directory, expected = write_model(tmp_path / "model", LESION_TASK, [])
    runner = Runner(load_model(directory))
    assert runner.device.description == "DirectML GPU"
    with ThreadPoolExecutor(4) as pool:
        for logits in pool.map(runner.predict_logits, [BATCH] * 8):
            assert logits == pytest.approx(expected, abs=1e-4)


def test_a_provider_that_cannot_start_is_not_reported_as_damaged_weights(tmp_path, directml):
    directml.can_start = False
    model = load_model(write_model(tmp_path / "model", LESION_TASK, [])[0])
    assert Runner(model).device.description == "CPU (the DirectML GPU did not start)"
    with pytest.raises(DelineoError, match="No GPU can be used"):
        Runner(model, "gpu")


@pytest.mark.parametrize("suffix", ["", "@0123abc"])
def test_pretrained_encoder_weights_come_from_a_fixed_revision(monkeypatch, suffix):
    timm = pytest.importorskip("timm")
    from delineo_engine.models.networks.build import build_network
    from delineo_engine.models.networks.encoders import ENCODER_REVISIONS

    requests, name = [], "mobilenetv4_conv_small.e2400_r224_in1k"

    def download(repo_id, revision, **_):
        requests.append((repo_id, revision))
        raise ConnectionError

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    card = make_tiny_card("student")
    card = card.model_copy(update={"network": card.network | {"encoder": name + suffix}})
    with pytest.raises(DelineoError, match="downloaded"):
        build_network(card, pretrained=True)
    assert requests == [(f"timm/{name}", suffix[1:] or ENCODER_REVISIONS[name])]
