"""Makes seeded random calls on three agents, and reports each call's outcome.

Usage: sequences.py SEEDS CALLS. It avoids what NIXL leaves undefined: overlapping destinations,
and memory that its owner has deregistered.
"""

import os
import random
import sys
import zlib

import numpy
from nixl._api import nixl_agent, nixl_agent_config
from nixl._bindings import DRAM_SEG, nixlRegDList
from on_both import report
from owners import wait

SLOTS, SLOT_BYTES = 6, 1 << 16
# Local lists use the first half of a slot and remote lists the second, so loopback never overlaps.
HALF = SLOT_BYTES // 2
# NIXL's handles point into their lists and agents, so nothing is ever destroyed.
kept = []


class Party:
    def __init__(self, name, seed):
        self.name = name
        self.agent = nixl_agent(name, nixl_agent_config(capture_telemetry=True))
        self.memory = numpy.random.default_rng(seed).integers(0, 256, SLOTS * SLOT_BYTES, "uint8")
        self.registered = set()
        self.added = set()
        self.handles = []
        kept.append(self)

    def address(self, slot):
        return self.memory.ctypes.data + slot * SLOT_BYTES

    def slots(self, slots):
        return nixlRegDList(DRAM_SEG, [(self.address(slot), SLOT_BYTES, 0, "") for slot in slots])


class Sequence:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.parties = [Party(f"{letter}{seed}", ord(letter)) for letter in "abc"]

    def some(self, items):
        return self.draw.sample(sorted(items), self.draw.randint(1, len(items))) if items else []

    def register(self, party, _other):
        if slots := self.some(set(range(SLOTS)) - party.registered):
            party.agent.register_memory(party.slots(slots))
            party.registered.update(slots)
        return slots

    def deregister(self, party, _other):
        slot = self.draw.randrange(SLOTS)
        if slot in party.registered:
            for other in self.parties:
                self.remove(other, party)
                other.handles = [entry for entry in other.handles if party not in (other, entry[1])]
        party.agent.deregister_memory(party.slots([slot]))
        party.registered.remove(slot)

    def add(self, party, other):
        name = party.agent.add_remote_agent(other.agent.get_agent_metadata())
        party.added.add(other.name)
        return name

    def add_partly(self, party, other):
        descs = other.slots(self.some(other.registered))
        name = party.agent.add_remote_agent(other.agent.get_partial_agent_metadata(descs, True))
        party.added.add(other.name)
        return name

    def remove(self, party, other):
        if other.name in party.added:
            party.agent.remove_remote_agent(other.name)
            party.added.remove(other.name)

    def ask(self, party, other):
        descs = party.agent.get_xfer_descs(
            [(other.address(self.draw.randrange(SLOTS)), 8, 0)], "DRAM"
        )
        if other is not party:
            return [party.agent.check_remote_metadata(other.name, one) for one in (None, descs)]

    def runs(self, party, start, size):
        """Mostly in registered slots, and now and then in any, or past a slot's end."""
        slots = self.some(party.registered if self.draw.random() < 0.9 else range(SLOTS)) or [0]
        stride = size + self.draw.choice([0, 0, 16])
        count = self.draw.randint(1, min(HALF // stride, 40))
        runs = [(party.address(slot) + start, size, 0, stride, count) for slot in slots]
        if self.draw.random() < 0.03:
            runs.append((party.address(slots[0] + 1) - 1, size + 1, 0, size + 1, 1))
        return runs, [(at + i * step, n, 0) for at, n, _, step, count in runs for i in range(count)]

    def in_any_form(self, agent, entries):
        form = self.draw.randrange(3)
        descs = agent.get_xfer_descs(entries if form else numpy.array(entries, "uint64"), "DRAM")
        return agent.deserialize_descs(agent.get_serialized_descs(descs)) if form == 2 else descs

    def message(self):
        # NIXL 1.5.2 can lose a transfer's notification of 100 kB.
        return self.draw.randbytes(self.draw.choice([0, 1, 30, 5000]))

    def make(self, party, other):
        draw, agent = self.draw, party.agent
        size, operation = draw.choice([1, 64, 1000, 4096]), draw.choice(["READ", "WRITE"])
        sides = self.runs(party, 0, size), self.runs(other, HALF, size + (draw.random() < 0.04))
        count = draw.randint(1, min(len(entries) for _, entries in sides))
        picks = [draw.sample(range(len(entries)), count) for _, entries in sides]
        message = self.message()
        if draw.random() < 0.5:
            lists = [
                self.in_any_form(agent, [entries[index] for index in picked])
                for (_, entries), picked in zip(sides, picks, strict=True)
            ]
            handle = agent.initialize_xfer(operation, *lists, other.name, message)
        else:
            lists = []
            for name, (runs, entries) in zip(("", other.name), sides, strict=True):
                strided = draw.random() < 0.5
                descs = numpy.array(runs, "uint64") if strided else self.in_any_form(agent, entries)
                lists.append(agent.prep_xfer_dlist(name, descs, "DRAM"))
            picks[draw.randrange(2)][0] += 1000 * (draw.random() < 0.04)
            ours, theirs = picks[0], numpy.array(picks[1], "int32")
            handle = agent.make_prepped_xfer(operation, lists[0], ours, lists[1], theirs, message)
        kept.extend([lists, handle])
        party.handles.append([handle, other, message])
        return self.post(party, other, party.handles[-1]) if draw.random() < 0.8 else "made"

    def post(self, party, _other, entry=None):
        if not party.handles:
            return None
        entry, message = entry or self.draw.choice(party.handles), self.message()
        assert party.agent.transfer(entry[0], message) in ("DONE", "PROC")
        wait(lambda: party.agent.check_xfer_state(entry[0]) == "DONE")
        entry[2] = message or entry[2]
        total = party.agent.get_xfer_telemetry(entry[0]).totalBytes
        return total, self.receive(entry[1], 1 if entry[2] else 0)

    def check(self, party, _other):
        return (
            party.agent.check_xfer_state(self.draw.choice(party.handles)[0])
            if party.handles
            else None
        )

    def release(self, party, _other):
        if party.handles:
            party.agent.release_xfer_handle(
                party.handles.pop(self.draw.randrange(len(party.handles)))[0]
            )

    def notify(self, party, other):
        messages = [self.message() for _ in range(self.draw.randint(1, 4))]
        for message in messages:
            party.agent.send_notif(other.name, message)
        return self.receive(other, len(messages))

    def receive(self, party, count):
        wait(lambda: sum(map(len, party.agent.update_notifs().values())) >= count)
        found, party.agent.notifs = party.agent.notifs, {}
        return {sender: list(map(zlib.crc32, messages)) for sender, messages in found.items()}

    def scribble(self, party, _other):
        party.memory += numpy.uint8(self.draw.randint(1, 255))

    def run(self, calls):
        weights = {self.register: 3, self.deregister: 1, self.add: 6, self.add_partly: 2}
        weights |= {self.remove: 1, self.ask: 2, self.make: 12, self.post: 5, self.check: 2}
        weights |= {self.release: 1, self.notify: 3, self.scribble: 2}
        for call in self.draw.choices(list(weights), list(weights.values()), k=calls):
            party, other = self.draw.choices(self.parties, k=2)
            try:
                outcome = call(party, other)
            except Exception as error:
                if not type(error).__name__.startswith("nixl"):
                    raise
                outcome = type(error).__name__
            sums = [zlib.crc32(one.memory) for one in self.parties]
            report(f"{party.name} {call.__name__} {other.name}: {outcome} {sums}")


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        Sequence(seed).run(int(sys.argv[2]))
    # NIXL crashes as it shuts down.
    os._exit(0)
