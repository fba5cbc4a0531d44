"""Each failure has its own message, and changes nothing."""

import os
import signal
import socket
import unittest

from harness import APPS, HOST, MIB, ProgramTest, environment

CONTENTS = b"0123456789"


class RegionErrorTest(ProgramTest):
    def assert_unchanged(self, address):
        self.assertEqual(self.yonder("read", address, "data").stdout, CONTENTS)

    def test_a_bad_range(self):
        address = self.serve_bytes(CONTENTS).address
        for options in (
            "--offset 11",
            "--length 11",
            "--offset 5 --length 6",
            "--offset 2 --length 0xffffffffffffffff",
        ):
            arguments = ("read", address, "data", "--output", "new", *options.split())
            self.assert_fails(
                r"past the end of region 'data'.* 10 bytes \[out_of_range", *arguments
            )
        self.assertEqual(self.file_names(), ["source"])

    def test_a_write_that_does_not_fit_changes_nothing(self):
        address = self.serve_bytes(CONTENTS, "--writable").address
        write = ("write", address, "data", "--input")
        refusal = r"nothing was written.*\[out_of_range"
        self.assert_fails(refusal, *write, self.file("large", bytes(MIB)))
        self.assert_fails(refusal, *write, "-", "--offset", 8, input=b"abc")
        self.assert_fails(refusal, *write, "/dev/zero")
        self.assert_unchanged(address)

    def test_a_missing_right(self):
        address = self.serve_bytes(CONTENTS).address
        refusal = r"read-only.*--writable.*\[access_denied"
        for patch in (b"abc", b""):
            self.assert_fails(refusal, "write", address, "data", "--input", "-", input=patch)
        self.assert_unchanged(address)

    def test_an_unknown_name(self):
        address = self.serve_bytes(CONTENTS).address
        self.assert_fails(r"'dato'.*\[not_found", "read", address, "dato")

    def test_unreadable_input(self):
        write = ("write", self.serve_bytes(CONTENTS, "--writable").address, "data", "--input")
        self.assert_fails("'absent': No such file", *write, "absent")
        self.assert_fails("directory", *write, ".")
        self.assert_fails("standard input", *write, "-", preexec_fn=lambda: os.close(0))
        self.assert_fails("'absent': No such file", "serve", "--listen", f"{HOST}:0", "a=absent")

    def test_a_missing_device(self):
        address = self.serve_bytes(CONTENTS).address
        self.assert_fails(r"\[no_device", "read", address, "data", "--memory", "cuda:99")


class ConnectionErrorTest(ProgramTest):
    def test_a_refused_connection(self):
        with socket.socket() as closed:
            closed.bind((HOST, 0))
            address = f"{HOST}:{closed.getsockname()[1]}"
            self.assert_fails(rf"{address}.*\[connection_refused", "ls", address)

    def test_a_port_in_use(self):
        address = self.serve_bytes(CONTENTS).address
        self.assert_fails(rf"{address}.*\[address_in_use", "serve", "--listen", address, "a=source")

    def test_a_frozen_owner(self):
        server = self.serve_bytes(CONTENTS)
        server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        self.assert_fails(r"\[timed_out", "read", server.address, "data", "--timeout", "0.2")

    def test_a_wrong_token(self):
        address = self.serve_bytes(CONTENTS, env=environment(YONDER_TOKEN="right")).address
        for token in ("wrong", None):
            stranger = environment(YONDER_TOKEN=token)
            self.assert_fails(r"\[authentication_failed", "ls", address, env=stranger)

    def test_no_common_provider(self):
        address = self.serve_bytes(CONTENTS, env=environment(FI_PROVIDER="tcp")).address
        other = environment(FI_PROVIDER="sockets")
        self.assert_fails(r"(?=.*tcp)(?=.*sockets).*\[no_provider", "ls", address, env=other)

    def test_an_owner_that_answers_is_not_called_frozen_when_its_provider_does_not_connect(self):
        strict = environment(
            FI_PROVIDER="strict", FI_PROVIDER_PATH=str(APPS.parent / "test/strict")
        )
        if not (APPS.parent / "test/strict").is_dir():
            self.skipTest("the strict provider is not beside this build")
        address = self.serve_bytes(CONTENTS, env=strict).address
        slow = strict | {"FI_STRICT_CONNECT_DELAY_MS": "3000", "YONDER_TIMEOUT": "1.5"}
        self.assert_fails(r"strict did not connect over .*\[timed_out", "ls", address, env=slow)

    def test_requiring_rdma_without_a_nic_is_not_blamed_on_fi_provider(self):
        address = self.serve_bytes(b"data").address
        strict = environment(YONDER_REQUIRE_RDMA="on", FI_PROVIDER="tcp")
        self.assert_fails("require_rdma needs an RDMA NIC on both", "ls", address, env=strict)


if __name__ == "__main__":
    unittest.main()
