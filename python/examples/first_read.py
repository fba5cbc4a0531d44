"""Two contexts stand for two processes. Any tensor or array can take the place of these."""

from array import array

import yonder

with yonder.Context("127.0.0.1:0") as owner, yonder.Context() as reader:
    owner.expose("numbers", array("i", range(4)))

    copy = array("i", [0] * 4)
    reader.connect(owner.address).open("numbers").read(copy).wait()
    print(copy)
