import pytest

from gemmwatch.commands.trace.output import CaseFile
from gemmwatch.commands.trace.trace import Trace
from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import parse_id

FIRST, SECOND = (f"linear:m={m},n=8,k=8,dtype=fp32" for m in (1, 2))


def test_a_file_that_is_edited_while_the_program_runs_is_kept(tmp_path, capsys):
    path = tmp_path / "cases.txt"
    file = CaseFile(path)
    file.update(Trace({parse_id(FIRST): ""}))
    edited = path.read_text() + "# mine\n"
    path.write_text(edited)
    file.update(Trace({parse_id(FIRST): "", parse_id(SECOND): ""}))
    with pytest.raises(CannotRun, match="edited"):
        file.close()
    assert path.read_text() == edited and SECOND in capsys.readouterr().err
