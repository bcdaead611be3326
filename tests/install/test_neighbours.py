"""The wheel's bundled libraries, in one process with torch's and pyzmq's."""

import os
import re
import sysconfig
from pathlib import Path

import pytest

from processes import job_variables
from tools.environment import packages_of

pytestmark = pytest.mark.timeout(2400)

# What the dynamic loader logs, for each symbol that it resolves.
BINDING = re.compile(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: \w+ symbol `([^']+)'")


def owner_of(library):
    if re.search(r"site-packages/rollcast[./]", library):
        return "rollcast"
    return (
        "neighbour"
        if re.search(r"torch|libc10|zmq|sodium|fmt|crypto|krb5", Path(library).name)
        else None
    )


@pytest.mark.parametrize("pyzmq", ["PyPI's", "conda-forge's"])
@pytest.mark.parametrize("order", ["rollcast torch zmq", "zmq torch rollcast"])
def test_all_three_work_and_none_takes_a_symbol_of_anothers(user, tmp_path, order, pyzmq):
    # PyPI's pyzmq bundles a libzmq as we do, and conda-forge's links the very build that we bundle.
    folders = [packages_of("neighbours")] if pyzmq == "PyPI's" else []
    folders += [user.package.parent, sysconfig.get_path("purelib")]
    said = user.output_of(
        "python",
        Path(__file__).with_name("side_by_side.py"),
        *order.split(),
        PYTHONPATH=os.pathsep.join(map(str, folders)),
        LD_DEBUG="bindings",
        LD_DEBUG_OUTPUT=tmp_path / "loader",
        **job_variables(2)[0],
    )
    assert said == "True\nTrue\n"

    bindings = [
        (owner_of(user_of), owner_of(provider), symbol)
        for log in tmp_path.glob("loader.*")
        for user_of, provider, symbol in BINDING.findall(log.read_text())
    ]
    assert ("rollcast", "rollcast", "zmq_ctx_new") in bindings
    assert ("neighbour", "neighbour", "zmq_ctx_new") in bindings
    assert [one for one in bindings if set(one[:2]) == {"rollcast", "neighbour"}] == []
