from ferrule.core import machine


def test_cgroup_limits_are_obeyed(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.usable_cores() >= 1
    assert machine.available_memory() > 1000
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert (machine.usable_cores(), machine.available_memory()) == (1, 0)
