"""The figures for each worker's steps and links. tests/deploy has Prometheus scrape them."""

from tests.e2e.harness import wait_for
from tests.models import model_path
from tests.models.presets import find_preset

MODEL = "tiny-qwen35moe"


def test_metrics_count_each_workers_steps_and_the_bytes_between_them(shoal):
    flags = ("--local-workers", 2, "--split", "layers", "-c", 2048)
    server = shoal.serve("-m", model_path(MODEL), *flags)
    first, second = (f'worker="{worker["address"]}"' for worker in server.cluster()["workers"])
    assert server.metrics()[f'shoal_worker_link_bytes_total{{direction="sent",{first}}}'] == 0
    request = {"prompt": [65] * 200, "max_tokens": 11, "ignore_eos": True}
    assert server.post("/v1/completions", request).status == 200

    # A row of floats for each token but the last, which is not fed back.
    activations = 210 * find_preset(MODEL).hidden * 4
    ends = [f'direction="sent",{first}', f'direction="received",{second}']

    def crossed():
        now = server.metrics()
        return (
            all(now[f"shoal_worker_link_bytes_total{{{end}}}"] >= activations for end in ends)
            and now
        )

    metrics = wait_for(crossed, "the workers' reports")
    assert metrics["shoal_context_pool_tokens"] == 2048
    assert metrics[f'shoal_worker_link_bytes_total{{direction="sent",{second}}}'] < activations / 4
    for worker, end in zip((first, second), ends):
        assert metrics[f"shoal_worker_link_bytes_total{{{end}}}"] < 1.25 * activations
        steps = metrics[f"shoal_worker_step_seconds_count{{{worker}}}"]
        assert steps == metrics[f"shoal_worker_steps_total{{{worker}}}"] >= 11
        busy = metrics[f"shoal_worker_busy_seconds_total{{{worker}}}"]
        assert metrics[f"shoal_worker_step_seconds_sum{{{worker}}}"] > 0.99 * busy > 0
        assert metrics[f'shoal_worker_link_round_trip_seconds{{peer="coordinator",{worker}}}'] > 0
    assert sum(name.startswith("shoal_worker_link_round_trip") for name in metrics) == 3
