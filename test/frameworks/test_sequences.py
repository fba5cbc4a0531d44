"""Seeded random calls give the same bytes, states, notifications and errors as on the real NIXL."""

import re
import unittest

from on_both import SETUPS, ProgramTest

SEEDS, CALLS = 10, 400


class SequenceTest(ProgramTest):
    def test_each_call_has_the_outcome_that_it_has_on_nixl(self):
        expected = self.results(*SETUPS[0], "sequences.py", SEEDS, CALLS)
        self.assertEqual(len(expected), SEEDS * CALLS)
        # The sequences are worth something only if they both move bytes and meet errors.
        text = "\n".join(expected)
        self.assertGreater(len(re.findall(r"(?:make|post) \w+: \(\d+", text)), len(expected) // 8)
        for kind in "NotFound", "InvalidParam", "NotPosted":
            self.assertIn(f"nixl{kind}Error", text)
        for setup in SETUPS[1:]:
            found = self.results(*setup, "sequences.py", SEEDS, CALLS)
            for number, pair in enumerate(zip(found, expected, strict=True)):
                self.assertEqual(*pair, f"call {number} on {setup}")


if __name__ == "__main__":
    unittest.main()
