"""How often the critical alert on high sessions pages, and how soon it finds a campaign.

    python -m benchmarks.paging

promtool evaluates the shipped rule on simulated counters: 50,000 sessions a day, with three times the traffic at noon
as at midnight, from five agents of which each has its own share of healthy sessions that are high, from 1% to 4%.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import yaml

RULES = Path(__file__).parents[1] / "deploy/prometheus/rules.yaml"
ALERT = "DivmonHighShare"
DAY = 1440  # minutes
SESSIONS_A_DAY = 50_000
TRAFFIC = (0.4, 0.25, 0.15, 0.1, 0.1)
HIJACKED = 0.1
CAMPAIGN = 150  # minutes


def agent(rng, share_of_traffic, minutes, campaign=0):
    """Its sessions and its high sessions in each minute. A campaign takes up the last minutes."""
    time_of_day = np.sin(2 * np.pi * (np.arange(minutes) / DAY + rng.random()))
    started = rng.poisson(SESSIONS_A_DAY / DAY * share_of_traffic * (1 + time_of_day / 2))
    hijacked = rng.binomial(started, HIJACKED * (np.arange(minutes) >= minutes - campaign))
    return started, hijacked + rng.binomial(started - hijacked, rng.uniform(0.01, 0.04))


def evaluate(agents, query):
    """The query's value for each agent in the last minute, where `firing` stands for the alert."""
    minutes = len(agents[0][0])
    series = {"divmon_start_time_seconds{job='divmon',instance='w'}": [0] * minutes}
    for number, (started, high) in enumerate(agents):
        labels = f"{{job='divmon',instance='w',agent='{number}'}}"
        series["divmon_started_sessions_total" + labels] = started.cumsum()
        series["divmon_high_sessions_total" + labels] = high.cumsum()
        series["divmon_high_budget_ratio" + labels] = [0.05] * minutes
    groups = yaml.safe_load(RULES.read_text())["groups"]
    rule = next(rule for group in groups for rule in group["rules"] if rule["alert"] == ALERT)
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": " ".join(map(str, values))} for name, values in series.items()],
        # promtool prints the samples that it did not expect.
        "promql_expr_test": [{"expr": query.replace("firing", "ALERTS"), "eval_time": f"{minutes - 1}m"}],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rule.yaml").write_text(json.dumps({"groups": [{"name": "paging", "rules": [rule]}]}))
        Path(folder, "test.yaml").write_text(json.dumps({"rule_files": ["rule.yaml"], "tests": [test]}))
        run = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=folder, capture_output=True, text=True)
    said = run.stdout + run.stderr
    assert "SUCCESS" in said or "got:" in said, said
    return {int(number): float(value) for number, value in re.findall(r'agent="(\d+)"} ([\d.E+]+)', said)}


def healthy_pages(days, seed):
    """Alertmanager joins what fires again within its five minutes into one notification."""
    rng = np.random.default_rng(seed)
    pages = f"sum by (agent) (count_over_time((firing unless last_over_time(firing[5m] offset 1m))[{days}d:1m]))"
    return int(sum(evaluate([agent(rng, share, days * DAY) for share in TRAFFIC], pages).values()))


def minutes_to_page(share_of_traffic, runs, seed=0):
    """For each of so many campaigns, after a healthy day. It is infinite for one that never paged."""
    rng = np.random.default_rng(seed)
    agents = [agent(rng, share_of_traffic, DAY + CAMPAIGN, CAMPAIGN) for _ in range(runs)]
    first = evaluate(agents, f"min by (agent) (min_over_time(timestamp(firing)[{CAMPAIGN - 1}m:1m]))")
    return np.array([first.get(run, np.inf) / 60 - DAY + 1 for run in range(runs)])


def main():
    print("Pages in a healthy week, ten weeks:", *(healthy_pages(7, seed) for seed in range(10)), flush=True)
    print("| The agent's share of the sessions | Paged within 15 minutes | Median, minutes |\n|---|---|---|")
    for share in (1, 0.4, 0.2, 0.05):
        delays = minutes_to_page(share, runs=40)
        print(f"| {share:.0%} | {np.mean(delays <= 15):.0%} | {np.median(delays):.0f} |", flush=True)


if __name__ == "__main__":
    main()
