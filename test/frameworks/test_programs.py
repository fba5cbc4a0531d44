"""Ray, SGLang and LMCache give the same results on Yonder as on the real NIXL."""

import unittest

from on_both import ProgramTest


class FrameworkTest(ProgramTest):
    def test_ray(self):
        expected = ["one by one 40", "at once 40", "another's False", "back True"]
        expected += ["to the driver True", "from a new actor True"]
        self.check_everywhere("ray_tensors.py", expected)

    def test_sglang(self):
        expected = ["strided True DONE", "ranges DONE", "loaded False", "reloaded DONE"]
        expected += ["bytes True", "dead FAILED"]
        self.check_everywhere("sglang_transport.py", expected)

    def test_lmcache(self):
        expected = ["write True", "read True", "objects [True, True] True"]
        self.check_everywhere("lmcache_channels.py", expected)


if __name__ == "__main__":
    unittest.main()
