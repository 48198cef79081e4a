import os
import pty
import subprocess
import sys
from contextlib import suppress

from tests.support.review import build_record, write_records


def run_cli_in_pty(*arguments):
    reader_fd, writer_fd = pty.openpty()
    command = [sys.executable, "-m", "modsieve", *map(str, arguments)]
    output = b""
    environment = os.environ | {"COLUMNS": "200"}
    with subprocess.Popen(command, stdout=writer_fd, env=environment) as process:
        os.close(writer_fd)
        with suppress(OSError):  # Linux raises EIO when the writer closes
            while data := os.read(reader_fd, 1 << 16):
                output += data
    os.close(reader_fd)
    assert process.returncode == 0
    return output.decode()


def test_tables_escape_user_text(tmp_path):
    record = build_record(1, meta={"channel": "[blink]\x1b[2J"})
    path = write_records(tmp_path / "verdicts.jsonl", [record])
    output = run_cli_in_pty("eval", path, "--slice", "channel")
    assert "“test” sends 100.0% to review" in output
    assert r"[blink]\x1b[2J" in output
    assert "\x1b[2J" not in output


def test_comparison_shows_communities(tmp_path):
    before = write_records(tmp_path / "old.jsonl", [build_record(1, label=None, community="kids")])
    after = write_records(tmp_path / "new.jsonl", [build_record(1, community="kids")])
    output = run_cli_in_pty("eval", after, "--against-verdicts", before)
    [row] = [line for line in output.splitlines() if line.strip().startswith("kids")]
    assert "0.0% → 100.0%" in row
