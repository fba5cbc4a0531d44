"""Reads from an agent in a second network namespace. Usage: two_hosts.py OUR_TOKEN THEIR_TOKEN"""

import logging
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

from agents import finish, pattern, register, whole

from yonder import nixl

# The owner makes the pair from its own namespace, and gives one end to ours.
OWNER = f"""ip link set lo up && ip link add far type veth peer name near netns {os.getpid()} &&
ip address add 192.0.2.2/24 dev far && ip link set far up && echo && read -r _ &&
until ip link show far | grep -q 'state UP'; do sleep 0.01; done && exec "$@" """
OURS = "ip link set lo up && ip address add 192.0.2.1/24 dev near && ip link set near up"


def read(metadata, theirs):
    ours, agent = pattern(1), nixl.nixl_agent("user")
    register(agent, ours)
    agent.add_remote_agent(metadata)
    lists = (agent.get_xfer_descs(descs, "DRAM") for descs in (whole(ours), theirs))
    finish(agent, agent.initialize_xfer("READ", *lists, "owner"))
    assert (ours == pattern(2)).all()
    return "read from " + re.search(rb'"address":"([\d.]+)', metadata)[1].decode()


def main(our_token, their_token):
    logging.getLogger("yonder").setLevel(logging.ERROR)
    logging.getLogger("yonder.nixl").setLevel(logging.ERROR)
    os.environ.update(YONDER_TOKEN=our_token, YONDER_LOCAL="off")
    serve = [sys.executable, Path(__file__).with_name("agents.py"), "2", str(len(pattern(2)))]
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", OWNER, "sh", *serve],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"YONDER_TOKEN": their_token},
    ) as owner:
        owner.stdout.readline()
        subprocess.check_call(OURS, shell=True)
        os.write(owner.stdin.fileno(), b"\n")
        try:
            print(read(*pickle.load(owner.stdout)))
        except nixl.nixlError as error:
            print(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
