"""Tests of the refusal of other tools' profiles."""

import contextlib
import gzip
import json
import sqlite3

import pytest

import backspan
from backspan.errors import InputError

XLA_EVENTS = [
    {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
    {"ph": "X", "pid": 1, "tid": 2, "ts": 10, "dur": 5, "name": "fusion.3"},
]


def refusal(path):
    with pytest.raises(InputError) as error:
        backspan.report(path)
    return str(error.value)


@pytest.mark.parametrize(
    ("content", "tool"),
    [
        (b"NVIDIA Tegra Profiler Report 2025@1@1@1v0.\n\x0b", "an Nsight Systems report"),
        (b'{"id":0,"value":"x"}\n{"Type":80,"CudaEvent":{"startNs":"1"}}\n', "an export of Nsight Systems"),
        (b"Time (%),Total Time (ns),Instances,Name\n99.0,5,1,gemm\n", "an export of Nsight Systems"),
        (b"NVR\x00\x02\x00\x00\x00", "an Nsight Compute report"),
        (b"\n\xa1\x08\x12\x09/host:CPU\x1a\x00", "an XLA profile"),
        (b"\n{\x08\x01\x12\x0d/device:GPU:0\x1a\x00", "an XLA profile"),
        (gzip.compress(json.dumps({"traceEvents": XLA_EVENTS}).encode(), mtime=0), "an XLA profile's trace"),
        (b"\n\x04\x40\x01\x50\x01" * 3, "a Perfetto trace"),
        (b'{"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": []}', "a PyTorch execution trace"),
        (b'{"rocprofiler-sdk-tool":[{"metadata":{}}]}', "the output of rocprof"),
        (b'"Index","KernelName","gpu-id"\n0,"gemm",1\n', "the output of rocprof"),
    ],
)
def test_another_tools_profile_is_named_by_its_content_alone_or_in_a_folder(tmp_path, content, tool):
    (tmp_path / "upload").write_bytes(content)
    for message in (refusal(tmp_path / "upload"), refusal(tmp_path)):
        assert f"This is {tool}" in message
        assert "export_chrome_trace" in message


@pytest.mark.parametrize(("table", "tool"), [("StringIds", "of Nsight Systems"), ("rocpd_op", "a rocprof database")])
def test_a_database_is_named_by_its_tables(tmp_path, table, tool):
    with contextlib.closing(sqlite3.connect(tmp_path / "profile")) as database:
        database.execute(f"create table {table} (id integer)")
    assert f"{tool}, which Backspan cannot read" in refusal(tmp_path / "profile")


def test_a_suffix_names_the_tool_only_if_the_content_does_not(tmp_path):
    (tmp_path / "old.qdrep").write_bytes(b"\x01\x02\x03")
    (tmp_path / "notes.txt").write_bytes(b"\n\nsome notes\n")
    assert "an Nsight Systems report" in refusal(tmp_path / "old.qdrep")
    assert "neither a Backspan run file" in refusal(tmp_path / "notes.txt")
