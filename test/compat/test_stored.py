"""What release 0.1 stored still opens. That release wrote the files in stored/: never edit them."""

import json
import pickle
import re
import sys
import unittest
from pathlib import Path

from harness import SOURCE, ProgramTest

import yonder

STORED = Path(__file__).with_name("stored")
OBJECTS = json.loads((STORED / "0.1-objects.json").read_text())


def unpickle(digits):
    return pickle.loads(bytes.fromhex(digits))


class StoredTest(ProgramTest):
    def assert_has_fields(self, value, fields):
        # A trip through JSON turns tuples into the lists that were stored.
        found = json.loads(json.dumps({name: getattr(value, name) for name in fields}))
        self.assertEqual(found, fields)

    def test_descriptors_as_bytes_and_as_pickles(self):
        for stored in OBJECTS["descriptors"]:
            encoded = bytes.fromhex(stored["bytes"])
            for opened in yonder.Descriptor.from_bytes(encoded), *map(unpickle, stored["pickles"]):
                self.assert_has_fields(opened, stored["fields"])
                # This covers the owner, the id and the keys, which Python does not show.
                self.assertEqual(opened.to_bytes(), encoded)

    def test_pickled_errors(self):
        for stored in OBJECTS["errors"]:
            error = unpickle(stored["pickle"])
            self.assertIs(type(error), getattr(yonder, stored["kind"]))
            self.assertEqual((str(error), error.code), (stored["message"], stored["code"]))

    def test_pickled_paths_and_counters(self):
        for stored in OBJECTS["records"]:
            record = unpickle(stored["pickle"])
            self.assertIs(type(record), getattr(yonder, stored["kind"]))
            self.assert_has_fields(record, stored["fields"])

    def test_benchmark_results_give_the_ratios_that_were_saved(self):
        results = STORED / "0.1-results.json"
        command = sys.executable, SOURCE / "apps/bench/compare.py", "show", results
        table = self.run_program(*command).stdout.decode()
        measured = [row for row in json.loads(results.read_text())["targets"] if row["ratio"]]
        self.assertEqual(len(measured), 6)
        for row in measured:
            ratio = re.escape(f"{row['ratio']:.3f}x")
            self.assertRegex(table, rf"{row['path']} +{row['case']} .* {ratio}")


if __name__ == "__main__":
    unittest.main()
