"""Logins and variables, through the real command and a loopback index."""

import pytest

from command import ROOT
from gemmwatch.backends.names import public_switches, switches
from gemmwatch.builds.environments import pins
from gemmwatch.builds.hosts import host_files, load_host
from loopback import NIGHTLIES, Index, stand_in, write_host, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"
LOGIN = "me:hush1 hush2/hush3@hush4"


def everything(gemmwatch, finished):
    kept = [*gemmwatch.folder.glob("results/*/*"), *gemmwatch.folder.glob("cache/l[io]*s/[!.]*")]
    return finished.out + finished.err + "".join(file.read_text() for file in kept)


def test_a_password_with_a_space_works_and_is_never_shown(gemmwatch, tmp_path, refused):
    with Index(tmp_path / "index", login=LOGIN) as index:
        index.write_host(gemmwatch)
        good, broken = index.add_nightly(0), index.add_nightly(1, requires=["absent"])
        runs = [gemmwatch("run", "--host", "night", "--build", good, CASE)]
        assert runs[0].code == 0, runs
        runs.append(gemmwatch("run", "--host", "night", "--build", broken, CASE))
        assert "absent" in refused(runs[-1])
        index.login = "me:changed"
        runs.append(gemmwatch("run", "--host", "night", CASE))
        assert f"http://{index.address}/{NIGHTLIES}: it answered 401" in refused(runs[-1])
    assert not [each for each in runs if "hush" in everything(gemmwatch, each)]


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_a_list_of_indexes_is_not_split_inside_a_password(gemmwatch, index, tmp_path, variable):
    write_host(gemmwatch, "plain", backend="mlx", package="mlx", requires=[])
    with Index(tmp_path / "extra", login=LOGIN) as extra:
        write_wheel(extra.folder / "simple", "mlx", "1.0.0", stand_in("1.0.0"))
        both = {variable: f"{index.url('other')} {extra.url('simple')}"}
        finished = gemmwatch("check", "--host", "plain", CASE, **both)
    assert finished.code == 0, finished
    assert "hush" not in everything(gemmwatch, finished)


def test_only_a_backends_known_switches_keep_their_values():
    given = {
        "MLX_HOSTFILE": "hush",
        "MLX_ENABLE_TF32": "0",
        "NVTE_AUTH": "hush",
        "NVTE_NEW": "hush",
    }
    given |= {"OMP_NUM_THREADS": "2", "MLX_PTX_CACHE_DIR": "/hush", "EDITOR": "hush"}
    threads = {"OMP_NUM_THREADS": "2"}
    assert switches(given, "torch-cpu") == threads
    assert switches(given, "te") == threads | {"NVTE_NEW": "(set)"}
    assert switches(given, "mlx") == threads | {"MLX_ENABLE_TF32": "0", "MLX_HOSTFILE": "(set)"}
    flags = {"default_device": "cpu"}
    cleaned = public_switches(given | flags, "mlx")
    assert cleaned == switches(given, "mlx") | flags == public_switches(cleaned, "mlx")


@pytest.mark.parametrize("name", host_files(ROOT))
def test_a_shipped_host_pins_its_own_variables_by_value(name):
    host = load_host(ROOT, name)
    wanted = {"OMP_WAIT_POLICY": "PASSIVE", **host.variables}
    assert wanted.items() <= pins(host).items()
