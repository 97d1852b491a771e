"""Holds `check` against `onnx.checker`."""

import random
from collections import Counter

import onnx
import pytest

import fastonnx
from tests.support import corpus, models, mutations, odd


def onnx_refusal(model):
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


def findings(report):
    return Counter((d.code, d.severity, d.message) for d in report.diagnostics)


def test_every_operator_test_model_passes_without_a_finding():
    cases = corpus.node_cases()
    reports = {case.name: fastonnx.check(case.model.SerializeToString()) for case in cases}
    assert len(cases) == 2228
    assert {name: str(report) for name, report in reports.items() if report.diagnostics} == {}


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_real_models_pass_without_a_finding(name):
    report = fastonnx.check(corpus.real_model(name))
    assert report.diagnostics == ()
    assert fastonnx.check(report.model.replace(doc_string="edited")).diagnostics == ()


def test_we_refuse_every_mutation_of_the_operator_tests_that_onnx_refuses():
    rng, cases, refused = random.Random(5), corpus.node_cases(), 0
    for _ in range(6000):
        model = mutations.mutated(rng.choice(cases).model, rng)
        if reason := onnx_refusal(model):
            refused += 1
            assert not fastonnx.check(model.SerializeToString()).ok, reason
    assert refused > 2000


def test_we_refuse_every_mutation_of_functions_and_tensors_that_onnx_refuses(tmp_path):
    rng, seeds, path = random.Random(5), mutations.rich_models(tmp_path), tmp_path / "model.onnx"
    for seed in seeds:
        assert onnx_refusal(models.write(path, seed)) is None
        assert fastonnx.check(path).diagnostics == ()
    refused = 0
    for _ in range(2500):
        if reason := onnx_refusal(models.write(path, mutations.mutated(rng.choice(seeds), rng))):
            refused += 1
            assert not fastonnx.check(path).ok, reason
    assert refused > 600


def test_an_edited_model_gets_the_findings_of_its_file(tmp_path):
    rng, seeds = random.Random(6), mutations.rich_models(tmp_path)
    for _ in range(500):
        data = mutations.mutated(rng.choice(seeds), rng).SerializeToString()
        loaded = fastonnx.check(data, data_dir=tmp_path)
        if loaded.model is not None:
            edited = fastonnx.check(loaded.model.replace(model_version=1))
            assert findings(edited) == findings(loaded)
            assert [d.path for d in edited.diagnostics] == [d.path for d in loaded.diagnostics]
            assert all(d.offset is None for d in edited.diagnostics)


def test_an_odd_encoding_changes_no_verdict(tmp_path):
    rng, seeds = random.Random(7), mutations.rich_models(tmp_path)
    for _ in range(400):
        model = mutations.mutated(rng.choice(seeds), rng)
        plain = fastonnx.check(model.SerializeToString(), data_dir=tmp_path)
        oddly = fastonnx.check(odd.oddly_encoded(model, rng), data_dir=tmp_path)
        # The odd encoding also sets bits above an int32's, which we hold against tensor entries.
        codes = [{d.code for d in report.errors} for report in (plain, oddly)]
        assert codes[0] == codes[1] or "value-out-of-range" in codes[1]


def test_random_models_and_damaged_bytes_all_give_a_report():
    rng, codes = random.Random(8), set()
    for _ in range(300):
        data = odd.oddly_encoded(odd.random_model(rng), rng)
        for profile in ("onnx", "embedded", "verification"):
            report = fastonnx.check(rng.choice([data, odd.mutated(data, rng)]), profile=profile)
            codes.update(entry["code"] for entry in report.to_dict()["diagnostics"])
    assert len(codes) > 25
