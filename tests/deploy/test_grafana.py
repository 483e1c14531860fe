"""The Grafana dashboard asks only for what a daemon serves."""

import json
import re
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import ROOT

DASHBOARD = json.loads((ROOT / "deploy" / "grafana-dashboard.json").read_text())


def test_every_metric_and_label_that_it_queries_is_served(start):
    address, key = start("--http=127.0.0.1:0").dashboard.split("#key=")
    request = urllib.request.Request(
        f"{address}metrics", headers={"Authorization": f"Bearer {key}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    samples = [sample for family in families for sample in family.samples]

    queried = set()
    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        ((name, selector),) = re.findall(r"(\w+)\{(.*?)\}", target["expr"])
        wanted = dict(re.findall(r'(\w+)="(.*?)"', selector))
        matches = [s for s in samples if s.name == name and wanted.items() <= s.labels.items()]
        assert matches, target["expr"]
        grouping = " ".join(re.findall(r"by \((.*?)\)", target["expr"]))
        named = re.findall(r"\w+", grouping) + re.findall(r"\{\{(\w+)", target["legendFormat"])
        # Prometheus adds `instance`.
        assert set(named) <= {"instance", *matches[0].labels}, target["expr"]
        queried.add(name)

    unused = [f.name for f in families if not queried & {sample.name for sample in f.samples}]
    assert not unused
