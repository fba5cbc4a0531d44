"""The two example programs."""

import socket
import unittest

from harness import APPS, HOST, PROVIDER, SOURCE, TIMEOUT, ProgramTest, environment

SERVER = APPS / "gpu_read_server"
CLIENT = APPS / "gpu_read_client"


class ExampleTest(ProgramTest):
    def converse(self, **options):
        server = self.await_listening(self.start(SERVER, f"{HOST}:0", **options))
        client_output = self.run_program(CLIENT, server.address, **options).stdout.decode()
        rest, complaints = server.communicate(timeout=TIMEOUT)
        self.assertEqual(server.returncode, 0, complaints)
        return server.preamble + rest.decode(), client_output

    def test_the_client_reads_the_greeting_and_the_buffer_stays_intact(self):
        server, client = self.converse()
        self.assertRegex(client, r"read 4096 bytes into \S+ memory: Hello from the server's")
        self.assertRegex(client, f"path: .*{PROVIDER or 'local'}")
        self.assertIn("buffer intact: Hello from the server's", server)

    def test_without_a_gpu_both_say_that_memory_is_simulated(self):
        hidden = environment(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="-1")
        for output in self.converse(env=hidden):
            self.assertIn("no GPU found: using simulated", output)

    def test_a_missing_server_is_reported(self):
        with socket.socket() as closed:
            closed.bind((HOST, 0))
            finished = self.run_program(CLIENT, f"{HOST}:{closed.getsockname()[1]}", status=1)
        self.assertRegex(finished.stderr, "refused|[Nn]othing listens")

    def test_a_port_in_use_is_reported(self):
        with socket.create_server((HOST, 0)) as taken:
            finished = self.run_program(SERVER, f"{HOST}:{taken.getsockname()[1]}", status=1)
        self.assertIn("in use", finished.stderr)

    def test_wrong_usage(self):
        for program in (SERVER, CLIENT):
            self.assertIn("Usage:", self.run_program(program, "a", "b", status=2).stderr)

    def test_each_fits_on_a_page(self):
        for program in (SERVER, CLIENT):
            source = SOURCE / "apps" / f"{program.name}.cpp"
            self.assertLessEqual(len(source.read_text().splitlines()), 60)


if __name__ == "__main__":
    unittest.main()
