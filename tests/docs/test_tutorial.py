"""The tutorial works as a reader would follow it."""

import re

from tests.harness import ROOT, run

_STEP = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_tutorial_prints_what_it_shows(folder):
    """Its `sh` block builds and enters the environment in which the tests already run.

    A `python` block is saved under the name in its first line, a `bash` block is run, and a `text`
    block is the output of the `bash` block before it.
    """
    script = ["trap 'kill $(jobs -p) 2> /dev/null || true' EXIT", f"export HOME={folder}"]
    shown = {}
    steps = _STEP.findall((ROOT / "docs/tutorial.md").read_text())
    for number, (language, text) in enumerate(steps):
        if language == "python":
            script.append(f"cat > {text.split()[1]} <<'END'\n{text}END")
        elif language == "bash":
            script.append(f"{{\n{text}}} > {folder}/{number}.out")
        else:
            shown[f"{number - 1}.out"] = text

    done = run("bash", "-euc", "\n".join(script), timeout=110)
    assert done.returncode == 0, done.stderr
    assert {name: (folder / name).read_text() for name in shown} == shown
    assert "started 2 times" in "".join(shown.values())
