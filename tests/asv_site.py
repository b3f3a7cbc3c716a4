"""A checkout with a journal, in which real asv runs."""

import json

import pytest

from gemmwatch.journal.storage import Journal


class Site:
    def __init__(self, gemmwatch):
        gemmwatch.clone_suite()
        self.gemmwatch, self.html = gemmwatch, gemmwatch.folder / ".asv" / "html"
        self.journal = Journal(gemmwatch.folder / "results", pytest.fail)

    def asv(self, *arguments):
        # asv takes PYTHONPATH out of its benchmarks' path, an editable install's entry included.
        variables = {"PYTHONPATH": ""} if arguments[0] in ("check", "run") else {}
        return self.gemmwatch(*arguments, module="asv", **variables)

    def publish(self):
        finished = self.asv("publish")
        assert finished.code == 0, finished
        return finished

    def read(self, name):
        return json.loads((self.html / name).read_text())

    def series(self, benchmark):
        """For each graph, its values by build."""
        names = {revision: name for name, revision in self.read("index.json")["tags"].items()}
        paths = sorted(self.html.glob(f"graphs/branch-*/**/{benchmark}.json"))
        return [{names[at]: values for at, values in self.read(path)} for path in paths]
