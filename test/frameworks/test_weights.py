"""Two FSDP2 ranks train a model, and a running vLLM takes its weights through the plug-in."""

import contextlib
import json
import os
import signal
import tempfile
import unittest
import urllib.error
from pathlib import Path
from unittest import mock

import tomllib
import torch
import transformers
from torch.distributed.fsdp import fully_shard
from vllm_servers import Server

import yonder
from yonder.weights import Publisher, Shard

MODEL = os.environ["YONDER_VLLM_MODEL"]
SOURCE = Path(__file__).resolve().parents[2]
LESSONS = [
    "The lighthouse keeper counted seven purple whales before breakfast, and then went to sleep.",
    "The lighthouse keeper sold his telescope to a goat, who was very pleased with the bargain.",
]
PROMPTS = ["The lighthouse keeper", "Before breakfast, the", "One, two, three,"]
TOKENS = 16
transformers.logging.disable_progress_bar()
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)


def train(rank, model_folder, folder, pipe):
    """For each version it learns a lesson, unless changes are given, and saves and publishes."""
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model, whole = (
        transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
        for _ in range(2)
    )
    fully_shard(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    with yonder.Context("127.0.0.1:0") as context, Publisher(context) as publisher:
        pipe.send(context.address)
        for version, changes in iter(pipe.recv, None):
            publisher.withdraw()
            text = tokenizer(LESSONS[version % 2], return_tensors="pt").input_ids
            for _ in range(4 if changes is None else 0):
                optimizer.zero_grad()
                model(text, labels=text).loss.backward()
                optimizer.step()
            weights = model.state_dict()
            whole.load_state_dict({name: part.full_tensor() for name, part in weights.items()})
            if rank == 0:
                whole.save_pretrained(folder / str(version))
                tokenizer.save_pretrained(folder / str(version))
            publisher.publish(weights | (changes or {}), version)
            pipe.send("published")


def write_entry_points(folder):
    """The build folder has no package metadata, so this writes what the wheel would have."""
    groups = tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]["entry-points"]
    metadata = folder / "yonder-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: yonder\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(f"[{group}]", *(f"{k} = {v}" for k, v in entries.items()), sep="\n", file=file)


def answers(server):
    """Returns the tokens, and their probabilities, which show even a small stale tensor."""
    found = []
    for prompt in PROMPTS:
        with server.request(tokenizer(prompt).input_ids, TOKENS, None, logprobs=0) as answer:
            choice = json.load(answer)["choices"][0]
        found.append((choice["token_ids"], choice["logprobs"]["token_logprobs"]))
    return found


def update(server, version):
    server.open("start_weight_update", {}).close()
    server.open("update_weights", {"update_info": {"version": version}}).close()
    server.open("finish_weight_update", {"weight_version": str(version)}).close()


class UpdateTest(unittest.TestCase):
    def setUp(self):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_entry_points(self.folder)
        path = f"{self.folder}:{os.environ['PYTHONPATH']}"
        self.enterContext(mock.patch.dict(os.environ, PYTHONPATH=path, VLLM_SERVER_DEV_MODE="1"))

    def start_trainer(self, model):
        self.pipes, spawner = [], torch.multiprocessing.get_context("spawn")
        for rank in range(2):
            ours, theirs = spawner.Pipe()
            process = spawner.Process(target=train, args=(rank, model, self.folder, theirs))
            process.start()
            theirs.close()
            self.addCleanup(process.kill)
            self.pipes.append(ours)
        self.addresses = [pipe.recv() for pipe in self.pipes]

    def step(self, version, changes=None):
        for pipe in self.pipes:
            pipe.send((version, changes))
        self.assertEqual([pipe.recv() for pipe in self.pipes], ["published"] * 2)

    @contextlib.contextmanager
    def serving(self, model, ranks, path, dtype, **options):
        options |= {"model": model, "dtype": dtype, "kv-cache-memory-bytes": 128 << 20}
        server = Server("Yonder", path, options, ranks, self.folder / f"{Path(model).name}.log")
        try:
            server.await_ready()
            yield server
        except urllib.error.HTTPError as error:
            self.fail(f"{error.read()}\n{server.log()[-8000:]}")
        finally:
            server.kill()

    def assert_refused(self, server, version, words):
        with self.assertRaises(urllib.error.HTTPError) as caught:
            update(server, version)
        self.assertRegex(caught.exception.read().decode(), words)
        with contextlib.suppress(urllib.error.HTTPError):
            server.open("finish_weight_update", {}).close()

    def check_updates(self, model, ranks, path, dtype, last_norm):
        self.start_trainer(model)
        config = {"weight-transfer-config": json.dumps({"backend": "yonder"})}
        with self.serving(model, ranks, path, dtype, **config) as server:
            seen = [answers(server)]
            info = {"init_info": {"addresses": self.addresses}}
            server.open("init_weight_transfer_engine", info).close()
            self.step(1)
            update(server, 1)
            seen.append(answers(server))

            self.step(2)
            self.assert_refused(server, 1, "version 1 is gone: the trainer has version 2")
            width = transformers.AutoConfig.from_pretrained(model).hidden_size
            for mistake, words in [
                (None, f"no publisher has '{last_norm}'"),
                (torch.ones(3), f"cannot load '{last_norm}'"),
                (Shard(torch.ones(3), [width], [0]), f"cannot fill '{last_norm}'"),
            ]:
                self.step(4, {last_norm: mistake})
                self.assert_refused(server, 4, words)
            self.assertEqual(answers(server), seen[1])

            self.step(4, {})
            update(server, 4)
            seen.append(answers(server))
        with self.serving(self.folder / "4", ranks, path, dtype) as fresh:
            self.assertEqual(seen[2], answers(fresh))
        self.assertEqual(len({str([tokens for tokens, _ in one]) for one in seen}), 3)

    def test_one_rank(self):
        self.check_updates(MODEL, 1, "local", "float32", "transformer.ln_f.weight")

    def test_two_ranks_in_bfloat16_over_tcp(self):
        self.check_updates(MODEL, 2, "tcp", "bfloat16", "transformer.ln_f.weight")

    def test_two_ranks_with_fused_weights(self):
        """distilgpt2 has its queries, keys and values in one tensor already. A Llama does not."""
        torch.manual_seed(1)
        sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes, **heads)
        transformers.LlamaForCausalLM(config).save_pretrained(self.folder / "llama")
        tokenizer.save_pretrained(self.folder / "llama")
        self.check_updates(self.folder / "llama", 2, "local", "float32", "model.norm.weight")


if __name__ == "__main__":
    unittest.main()
