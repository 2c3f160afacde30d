import argparse
from pathlib import Path
from urllib.parse import urlsplit

from grafana.alerts import Thresholds
from grafana.generate import files
from grafana.site import Site


def _address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise argparse.ArgumentTypeError(f"{text!r} is not an address such as https://grafana.example.com")
    return text.rstrip("/")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m grafana",
        description="Write the dashboards, the alert rules and the runbook.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--grafana-url", type=_address, default=Site.grafana_url, help="where people open Grafana")
    parser.add_argument("--page-url", type=_address, default=Site.page_url, help="where people open `divmon ui`")
    parser.add_argument("--datasource-uid", default=Site.datasource_uid, help="the Prometheus of Grafana's alerts")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1], help="the folder to write under")
    chosen = parser.parse_args()
    for name, text in files(Site(chosen.grafana_url, chosen.page_url, chosen.datasource_uid), Thresholds()).items():
        path = chosen.out / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            parser.exit(2, f"cannot write {path}: {error.strerror}; choose another --out\n")
        print(path)


if __name__ == "__main__":
    main()
