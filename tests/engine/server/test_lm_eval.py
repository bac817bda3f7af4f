"""lm-eval, run as its users run it, through our server and through transformers."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    {"question": "The capital of France is", "choices": ["Paris", "Berlin", "a cheese"]},
    {"question": "1, 2, 3, 4,", "choices": ["5", "5, 6, 7", "nine"]},
    {"question": "In Japanese, a cat is", "choices": ["猫", "ねこ 🐈", "über"]},
    # After the first of these, the model's likeliest token is the end token.
    {"question": "<|im_start|>assistant\nYes, it", "choices": ["is.", "is not.", "may"]},
]


def evaluate(folder, kind, arguments):
    """Each option's log-likelihood, and whether it is the greedy continuation."""
    command = [sys.executable, "-m", "lm_eval", "--model", kind, "--model_args", arguments]
    command += ["--tasks", "local_quiz", "--include_path", folder, "--batch_size", "4"]
    command += ["--device", "cpu", "--log_samples", "--output_path", folder / kind]
    environment = os.environ | {
        "OPENAI_API_KEY": "secret",
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(folder / "cache"),
    }
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    (samples,) = (folder / kind).rglob("samples_*.jsonl")
    documents = map(json.loads, samples.read_text().splitlines())
    pairs = [pair for document in documents for pair in document["filtered_resps"]]
    return [float(score) for score, _ in pairs], [str(greedy) for _, greedy in pairs]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("lm_eval"), reason="run `make test-outside`")
def test_local_completions_scores_as_the_transformers_back_end_does(smollm_server, tmp_path):
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    task = {
        "task": "local_quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "quiz.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "quiz.yaml").write_text(json.dumps(task))
    served = f"model=smollm,tokenizer={MODEL},base_url={smollm_server.url}/completions"
    scores, greedy = evaluate(tmp_path, "local-completions", served)
    expected = evaluate(tmp_path, "hf", f"pretrained={MODEL},dtype=float32")
    print("largest difference:", max(abs(a - b) for a, b in zip(scores, expected[0], strict=True)))
    assert (scores, greedy) == (pytest.approx(expected[0], abs=1e-3), expected[1])
    assert (len(scores), set(greedy)) == (12, {"True", "False"})
