"""Run the official Array API suite on ndtensor. Further arguments go to pytest.

python conformance/official.py [--device dask [--uneven]] [--examples 100] [--shrink] [-k test_add]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

SUITE_COMMIT = "55fcc60179efa2680ddd6cd926ddf17b83530e2b"
STANDARD_COMMIT = "5f847a3858875c682ae901aa22b0413bf24be9da"


def _head(checkout: Path) -> str:
    command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="the default device")
    parser.add_argument("--uneven", action="store_true", help="cut every Dask tensor into several uneven blocks")
    parser.add_argument("--examples", type=int, default=100, help="Hypothesis examples for each test")
    parser.add_argument("--shrink", action="store_true", help="shrink failing examples, which is slow")
    options, rest = parser.parse_known_args()
    suite = Path(os.environ.get("ARRAY_API_TESTS_DIR") or "~/.cache/ndtensor/array-api-tests").expanduser().resolve()
    if not (suite / "array_api_tests").is_dir() or not (suite / "array-api" / "src").is_dir():
        print(
            f"The official suite is not checked out in {suite}.\n"
            f"Clone github.com/data-apis/array-api-tests there, or where ARRAY_API_TESTS_DIR says, at {SUITE_COMMIT},\n"
            f"with its submodule array-api at {STANDARD_COMMIT}. See docs/conformance.md.",
            file=sys.stderr,
        )
        return 1
    for checkout, pinned in ((suite, SUITE_COMMIT), (suite / "array-api", STANDARD_COMMIT)):
        if (checkout / ".git").exists() and _head(checkout) != pinned:
            print(f"{checkout} is at {_head(checkout)}; check out {pinned} there.", file=sys.stderr)
            return 1
    environment = {
        **os.environ,
        "ARRAY_API_TESTS_MODULE": "ndtensor",
        "ARRAY_API_TESTS_VERSION": "2025.12",
        "NDTENSOR_DEFAULT_DEVICE": options.device,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH")])),
    }
    command = [sys.executable, "-m", "pytest", "array_api_tests", "-q", "-p", "no:cacheprovider", "--disable-warnings"]
    command += ["--derandomize", "--disable-deadline", f"--max-examples={options.examples}"]
    command += ["-p", "flawed_tests"]
    command += [] if options.shrink else ["-p", "whole_run"]
    command += ["-p", "uneven_blocks"] if options.uneven else []
    return subprocess.run([*command, *rest], cwd=suite, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
