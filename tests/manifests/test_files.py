import io
import json
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from webhook.manifests.files import expand, read_documents
from webhook.model.errors import InputError

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "zoë"}, "spec": {"containers": [{"name": "a"}]}}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="f"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents([name])

    return read


TEXTS = {
    "yaml": yaml.safe_dump(POD, allow_unicode=True),
    "comments and empty documents": f"# one\n---\n---\n{yaml.safe_dump(POD)}# two\n---\n",
    "flow yaml": yaml.safe_dump(POD, default_flow_style=True),
    "json with tabs": json.dumps(POD, indent="\t", ensure_ascii=False),
    "json with a comment": json.dumps(POD, indent="\t") + "\n# done\n",
    "array": json.dumps([POD]),
    "list": json.dumps({"kind": "List", "items": [POD, {"kind": "List", "items": None}]}),
    "typed list": json.dumps(
        {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": POD["metadata"], "spec": POD["spec"]}]}
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", TEXTS.values(), ids=list(TEXTS))
def test_every_spelling_gives_the_same_object(read, text, newline, encoding):
    assert [d.body for d in read(text.replace("\n", newline).encode(encoding))] == [POD]


SCALARS = """2027-01-31T00:00:00Z 2027-01-31 1:30 03:00:00 0o17 017 08 0x1F 0b11 1_000 1e3 1.0 1.5 .5 +1 -0 1. 1e999 1k
y n Yes oN off ~ null = "1" '~' 1.2.3 _1 0x 9223372036854775807 !!str@1 !!int@"1" !!binary@aGk= !mine@1"""


def test_reads_yaml_as_kubectl_does(read, kube_bin):
    text = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a, labels: {a: b}}\n"
    text += "".join(f"s{i}: {s.replace('@', ' ')}\n" for i, s in enumerate(SCALARS.split()))
    text += """
keys: {1: a, on: b, 1.5: c, 0x10: d}
one: &one {a: 1, b: 1}
two: &two {b: 2, c: 2}
below: {<<: [*one, *two], a: 0}
above: {a: 0, <<: *one}
"""
    command = [kube_bin / "kubectl", "label", "--local", "--overwrite", "-f", "-", "-o", "json", "a=b"]
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    expected = json.loads(printed)
    assert json.dumps(read(text)[0].body, sort_keys=True, indent=0) == json.dumps(expected, sort_keys=True, indent=0)


def test_aliases_are_copies(read):
    body = read("a: &x {b: [1]}\nc: *x\nd: {<<: *x}")[0].body
    body["a"]["b"].append(2)
    assert body["c"] == body["d"] == {"b": [1]}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30))
TOWER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200))
REFUSED = {
    "duplicate yaml key": ("a:\n  b: 1\n  b: 2", 'f:3: duplicate key "b"'),
    "duplicate once it is text": ("1: a\n'1': b", 'f:2: duplicate key "1"'),
    "duplicate json key": ('{"b": {"b": "b"},\n"a": {"c": 1,\n"\\u0063": 2}}', 'f:3: duplicate key "c"'),
    "alias bomb": (BOMB, "f:7: aliases expand past the limit of 4 MiB"),
    "recursive alias": ("a: &x\n- *x", r"f:2: alias \*x contains itself"),
    "unquoted glob": ("a: *gpu", r"f:1: alias \*gpu has no anchor"),
    "deep yaml": ("a: " + "[" * 200_000, "f:1: nested deeper than the limit of 100"),
    "deep through aliases": (TOWER, "f:100: nested deeper than the limit of 100"),
    "deep json": ("[" * 200_000, "f:1: nested deeper than the limit of 100"),
    "json just too deep": ('{"a":\n' * 101 + "1" + "}" * 101, "f:101: nested deeper than the limit of 100"),
    "infinite yaml": ("a: .inf", "f:1: .inf is not a finite number"),
    "infinite json": ('{"a":\nNaN}', "f:2: NaN is not a finite number"),
    "half a character": ('{"a": "\\ud83d\\ude00",\n"b": "\\ud83d"}', "f:2: a string holds half"),
    "template": ("a: {{ x }}", "f:1: a key must be text"),
    "merge of text": ("a: {<<: b}", 'f:1: "<<" takes a mapping'),
    "syntax": ("a: 1\n b: 2", "f:2: mapping values are not allowed"),
    "tab": ("a:\n\tb: 1", r"f:2: .*\(indent with spaces, not tabs\)"),
    "fence": ("```yaml\na: 1\n```", "f:1: .*remove the Markdown fence"),
    "no-break space after a key": ("a:\xa01\nb: 2", "f:2: .*no-break space"),
    "indented with no-break spaces": ("a:\n\xa0\xa0b: 1", "f:2: replace the no-break space"),
    "control character": ("a: é\nb: \x01", "f:2: control characters"),
    "not text": (b"a: 1\nb: \xff", "f:2: not valid UTF-8"),
    "not an object": ("a: 1\n---\nhello", "f:3: expected a Kubernetes object, found 'hello'"),
    "truncated snapshot": ("[" + '{"a": 1},\n' * 200_000, "f:200001: not valid JSON"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refuses(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_json_file_gets_the_error_of_json(read):
    with pytest.raises(InputError, match=r"f\.json:1: not valid JSON"):
        read('// exported\n{\n"a": 1}', "f.json")


@given(st.lists(st.sampled_from([*'{}[]:,"\n -?|#\\', "a", "1", "&a ", "*a", "<<", "---", "!!int ", "NaN", '"a":'])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "any-text"
    file.write_text("".join(pieces))
    try:
        places = [document.where(("a", 0)) for document in read_documents([str(file)])]
    except InputError as error:
        places = [str(error)]
    assert all(place.startswith(f"{file}:") for place in places)


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\n---\nkind: List\nitems:\n- kind: Pod\n  spec:\n    list:\n    - 1\n    - 2\n",
        '{"a": 1}\n\n{"kind": "List",\n"items": [\n{"kind": "Pod",\n"spec": {\n"list": [\n1,\n2]}}]}',
    ],
    ids=["yaml", "json"],
)
def test_where(read, text):
    first, pod = read(text)
    assert first.where() == "f:1"
    paths = [(), ("spec",), ("spec", "absent", 3), ("spec", "list", 1), ("spec", "list", 1, "x")]
    assert [pod.where(path) for path in paths] == ["f:5", "f:6", "f:6", "f:9", "f:9"]


def test_a_mounted_config_map_is_read_once(tmp_path):
    (tmp_path / "..2027" / "team").mkdir(parents=True)
    for name in ("b.yaml", "a.json", "team/c.yml", "notes.txt"):
        (tmp_path / "..2027" / name).write_text(json.dumps({"name": name}))
    (tmp_path / "..data").symlink_to("..2027")
    for name in ("b.yaml", "a.json", "team", "notes.txt"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    (tmp_path / "loop").symlink_to(".")
    assert [d.body["name"] for d in read_documents([str(tmp_path)])] == ["a.json", "b.yaml", "team/c.yml"]
    assert expand([str(tmp_path), "-"]) == [tmp_path / name for name in ("a.json", "b.yaml", "team/c.yml")]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\na: 1")))
    assert [(d.body, d.where()) for d in read_documents(["-"])] == [({"a": 1}, "<stdin>:2")]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_documents([str(tmp_path / "absent")])


def test_a_folder_leaves_out_what_its_ignore_file_names(tmp_path):
    (tmp_path / "staging").mkdir()
    for name in ("kept.yaml", "draft.yaml", "staging/draft.yaml"):
        (tmp_path / name).write_text("kind: Pod")
    (tmp_path / ".gpuwardenignore").write_bytes(b"# not yet\r\ndraft.yaml\r\nstaging/\r\n")
    assert expand([str(tmp_path)]) == [tmp_path / "kept.yaml"]
    assert expand([str(tmp_path / "staging")]) == [tmp_path / "staging/draft.yaml"]
