import gzip
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ikl
from ikl.io.models import as_mechanism, as_model
from ikl.io.networks import is_model_file
from tests.worlds import categorical_model, random_dag, random_table

RAIN, HOSE = ("no", "yes"), ("off", "half way", "<5")
WET = [[[1.0, 0.0], [0.6, 0.4], [0.3, 0.7]], [[0.2, 0.8], [0.1, 0.9], [0.05, 0.95]]]
LAWN = ikl.CategoricalModel(
    {
        "rain": ikl.Table(RAIN, [0.75, 0.25]),
        "hose": ikl.Table(HOSE, [0.5, 0.3, 0.2]),
        "wet": ikl.Table(("dry", "wet"), WET, {"rain": RAIN, "hose": HOSE}),
    }
)
FLAT = "1 0 .6 .4 .3 .7 .2 .8 .1 .9 .05 .95"
TEXTS = {
    "lawn.bif": """// a lawn
network lawn { property "a; b { c"; }
variable rain { type discrete [ 2 ] { no, yes }; property position = (1, 2); }
variable hose { type discrete[3] {off, half way, <5}; }
variable wet { type discrete [ 2 ] { dry, wet }; }
probability ( rain ) { table 0.75, 0.25; }
probability ( hose ) { default 0.5 0.3 0.2; }
probability ( wet | hose, rain ) { /* in no order */
  (<5, yes) 5e-2, 0.95; (off, no) 1, 0; (half way, no) 0.6, 0.4;
  (off, yes) 0.2, 0.8; (<5, no) 0.3, 0.7; default 0.1, 0.9;
}""",
    "javabayes.bif": """network "lawn" { }
variable "rain" { type discrete[2] { "no" "yes" }; }
variable "hose" { type discrete[3] { "off" "half way" "<5" }; }
variable "wet" { type discrete[2] { "dry" "wet" }; }
probability ( "rain" ) { table 0.75 0.25 ; }
probability ( "hose" ) { table 0.5 0.3 0.2 ; }
probability ( "wet" "rain" "hose" ) { table 1 .6 .3 .2 .1 .05  0 .4 .7 .8 .9 .95; }""",
    "lawn.net": """net { node_size = (80 40); }
node rain { label = "100% rain"; states = ("no" "yes"); }
discrete node hose { states = ("off" "half way" "<5"); }
node wet { states = ("dry" "wet"); }
potential (rain) { data = (0.75 0.25); }
potential (hose |) { data = (0.5 0.3 0.2); }
potential (wet | rain hose) {
  data = (((1 0) (.6 .4) (.3 .7))  % rain=no
          ((.2 .8) (.1 .9) (.05 .95)));
}""",
    "unnamed.xml": f"""<?xml version="1.0"?><BIF VERSION="0.3"><NETWORK>
<VARIABLE><NAME>rain</NAME><PROPERTY>note</PROPERTY><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<VARIABLE><NAME>hose</NAME><OUTCOME>off</OUTCOME><OUTCOME>half way</OUTCOME><OUTCOME>&lt;5</OUTCOME></VARIABLE>
<VARIABLE><NAME>wet</NAME><OUTCOME>dry</OUTCOME><OUTCOME>wet</OUTCOME></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.75 0.25</TABLE></DEFINITION>
<DEFINITION><FOR>hose</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>wet</FOR><GIVEN>rain</GIVEN><GIVEN>hose</GIVEN><TABLE>{FLAT}</TABLE></DEFINITION>
</NETWORK></BIF>""",
    "lawn.xdsl": """<smile version="1.0" id="lawn"><nodes>
<cpt id="rain"><state id="yes"/><state id="no"/><probabilities>0.25 0.75</probabilities></cpt>
<cpt id="hose"><state id="off"/><state id="half way"/><state id="&lt;5"/>
<probabilities>0.5 0.3 0.2</probabilities></cpt>
<cpt id="wet"><state id="dry"/><state id="wet"/><parents>rain hose</parents>
<probabilities>.2 .8 .1 .9 .05 .95 1 0 .6 .4 .3 .7</probabilities></cpt>
</nodes></smile>""",
}
LINEAR = {
    "nodes": ["x", "y"],
    "arcs": [["x", "y"]],
    "cpds": {
        "x": {"coefficients": {"(Intercept)": [1.5]}, "variance": [4], "parents": []},
        "y": {"coefficients": {"(Intercept)": [0], "x": [-2]}, "variance": [0.25], "parents": ["x"]},
    },
}


def assert_same(model, other):
    """Equal tables, with nodes, parents and states matched by name."""
    assert model.graph == other.graph
    for node, table in model.mechanisms.items():
        theirs = other.mechanisms[node].aligned(node, model.states)
        axes = [*map(list(theirs.parents).index, table.parents), len(table.parents)]
        np.testing.assert_allclose(theirs.probabilities.transpose(axes), table.probabilities, atol=1e-12)


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return ikl.read_model(tmp_path / name)

    return read


@pytest.mark.parametrize("name", TEXTS)
def test_each_format_gives_the_same_model(name, read, tmp_path):
    assert_same(read(name, TEXTS[name]), LAWN)
    assert_same(read("model.txt", TEXTS[name]), LAWN)
    packed = tmp_path / f"{name}.gz"
    packed.write_bytes(gzip.compress(TEXTS[name].replace("\n", "\r\n").encode()))
    assert_same(as_model(packed), LAWN)
    assert ikl.read_graph(packed) == LAWN.graph


def test_states_and_parents_in_another_order_score_zero(read):
    envs = ikl.Environments.from_model(LAWN, {"obs": [], "on": [ikl.do("hose", "<5")]})
    for name in ("lawn.bif", "lawn.xdsl"):
        assert ikl.score(envs, read(name, TEXTS[name])).value == pytest.approx(0, abs=1e-12)


def test_a_deterministic_xdsl_node(read):
    node = '<deterministic id="dry"><state id="y"/><state id="n"/><parents>rain</parents>'
    node += "<resultingstates>n y</resultingstates></deterministic></nodes>"
    model = read("m.xdsl", TEXTS["lawn.xdsl"].replace("</nodes>", node))
    assert model.mechanisms["dry"].probabilities.tolist() == [[0, 1], [1, 0]]


def test_linear_gaussian_json(read, tmp_path):
    model = read("m.json", json.dumps(LINEAR))
    assert dict(model.mechanisms) == {"x": ikl.Linear({}, 1.5, 4), "y": ikl.Linear({"x": -2}, 0, 0.25)}
    (tmp_path / "graph.json").write_text(json.dumps(model.graph.to_dict()))
    assert is_model_file(tmp_path / "m.json") and as_model(tmp_path / "graph.json") is None
    with pytest.raises(ikl.IKLError, match="differ"):
        read("m.json", json.dumps(LINEAR | {"arcs": [["y", "x"]]}))


def test_rounding_is_normalised(read):
    model = read("m.bif", TEXTS["lawn.bif"].replace("0.5 0.3 0.2", "0.3333 0.3333 0.3333"))
    np.testing.assert_allclose(model.mechanisms["hose"].probabilities, 1 / 3)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("lawn.bif", "0.75, 0.25", "0.75, 0.35", "'rain'.*sum to 1.1"),
        ("lawn.bif", "0.75, 0.25", "3/4, 0.25", "only numbers"),
        ("lawn.bif", "default 0.1, 0.9;", "", "5 rows but needs 6"),
        ("lawn.bif", "(off, yes)", "(off, no)", "two rows"),
        ("lawn.bif", "(off, yes)", "(yes, off)", "not its parents' states"),
        ("lawn.bif", "0.9;\n}", "0.9;", "cut short"),
        ("lawn.bif", "probability ( rain ) { table 0.75, 0.25; }", "", "'rain' has no table"),
        ("lawn.net", "rain hose)", "rain sun)", "'sun', which is not declared"),
        ("lawn.net", "discrete node", "continuous node", "neither a discrete node"),
        ("unnamed.xml", ".05 .95", "", "10 numbers but needs 12"),
        ("lawn.xdsl", "cpt", "noisymax", "'noisymax'"),
    ],
)
def test_refusals_name_the_file_and_the_cause(name, old, new, cause, read):
    with pytest.raises(ikl.IKLError, match=f"{name}: .*{cause}"):
        read(name, TEXTS[name].replace(old, new))


@pytest.mark.parametrize("parents", [25, 40])
def test_a_short_file_cannot_ask_for_a_huge_table(parents, read):
    nodes = [f"n{i}" for i in range(parents + 1)]
    text = "".join(f"variable {node} {{ type discrete [2] {{ a, b }}; }}" for node in nodes)
    with pytest.raises(ikl.IKLError, match="limit"):
        read("m.bif", f"{text} probability ( n0 | {', '.join(nodes[1:])} ) {{ default 0.5, 0.5; }}")


@pytest.mark.parametrize("name", [*TEXTS, "linear.json"])
def test_damaged_text_gives_a_model_or_an_ikl_error(name, read):
    rng, text, refused = random.Random(0), TEXTS.get(name, json.dumps(LINEAR)), 0
    for _ in range(120):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        piece = rng.choice([text[other : other + rng.randint(0, 30)], *'{}()[]"|,; 0', ""])
        try:
            assert read(name, text[:at] + piece + text[at + rng.choice([0, 1, 5, 40]) :]).graph.is_dag
        except ikl.IKLError:
            refused += 1
    assert refused


def random_network(seed):
    rng, tables = np.random.default_rng(seed), {}
    for node in (f"n{i}" for i in rng.permutation(rng.integers(1, 6))):
        above = {str(p): tables[p].states for p in rng.permutation(list(tables)) if rng.random() < 0.6}
        states = [f"s{i}" for i in rng.permutation(rng.integers(2, 4))]
        rows = 1 + rng.multinomial(
            100 - len(states), [1 / len(states)] * len(states), [*map(len, above.values())]
        )
        tables[node] = ikl.Table(states, rows / 100, above)
    return ikl.CategoricalModel(tables)


@given(st.integers(0, 10**6), st.sampled_from(["BIF", "XMLBIF", "NET", "XDSL"]))
def test_any_network_comes_back_from_pgmpys_writers(tmp_path_factory, seed, form):
    from pgmpy import readwrite

    model, path = random_network(seed), tmp_path_factory.getbasetemp() / f"written.{form.lower()}"
    getattr(readwrite, f"{form}Writer")(model.to_pgmpy()).write(str(path))
    assert_same(ikl.read_model(path), model)


def test_pgmpy_objects():
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

    states = {"wet": ["dry", "wet"], "rain": list(RAIN), "hose": list(HOSE)}
    cpd = TabularCPD("wet", 2, np.reshape(WET, (6, 2)).T, ["rain", "hose"], [2, 3], states)
    assert as_mechanism(cpd) == LAWN.mechanisms["wet"]
    assert_same(as_model(LAWN.to_pgmpy()), LAWN)
    network = DiscreteBayesianNetwork(LAWN.graph.edges)
    assert as_model(network) is None
    network.add_cpds(cpd)
    with pytest.raises(ikl.IKLError, match="no CPD for 'rain', 'hose'"):
        as_model(network)

    linear = LinearGaussianBayesianNetwork([("x", "y")])
    linear.add_cpds(LinearGaussianCPD("x", [1.5], 2), LinearGaussianCPD("y", [0, -2], 0.5, ["x"]))
    assert as_model(linear).mechanisms["y"] == ikl.Linear({"x": -2}, 0, 0.25)
    linear.add_cpds(LinearGaussianCPD("y", [0], 1))
    with pytest.raises(ikl.IKLError, match="its parents in the network"):
        as_model(linear)


def test_pgmpy_environments_share_the_tables_that_are_equal_and_no_others():
    networks = {name: LAWN.to_pgmpy() for name in ("obs", "same", "values", "states")}
    networks["values"].get_cpds("rain").values[:] = 0.5
    for node in ("rain", "wet"):  # the same numbers now mean something else
        networks["states"].get_cpds(node).state_names["rain"] = ["yes", "no"]
    networks["cut"] = LAWN.intervene(ikl.do("wet", "dry")).to_pgmpy()
    envs = ikl.Environments(networks, dict.fromkeys(networks, ()))
    for name, network in networks.items():
        assert dict(envs[name].mechanisms) == dict(as_model(network).mechanisms)
    assert envs["same"].mechanisms["wet"] is envs["obs"].mechanisms["wet"]
    networks["same"].remove_edge("rain", "wet")
    with pytest.raises(ikl.IKLError, match="its parents in the network"):
        ikl.Environments(networks, dict.fromkeys(networks, ()))


def test_a_later_pgmpy_network_converts_as_it_would_alone():
    pytest.importorskip("pgmpy")
    rng = np.random.default_rng(0)
    graph = random_dag(rng, 8, 1.5)
    states = dict.fromkeys(graph.nodes, ("a", "b", "c"))
    truth, (cause, effect) = categorical_model(rng, graph, states), graph.edges[0]
    rewired = ikl.replace(graph.order[-1], random_table(rng, graph.order[-1], graph.order[:2], states))
    wider = categorical_model(rng, graph, states | {cause: ("a", "b", "c", "d")})
    converted = {}
    for model in (truth, truth, truth.intervene(ikl.do(effect, "b")), truth.intervene(rewired), wider):
        found, alone = as_model(model.to_pgmpy(), converted=converted), as_model(model.to_pgmpy())
        assert found.graph == model.graph and dict(found.mechanisms) == dict(alone.mechanisms)


def test_a_users_own_model_and_plain_graphs():
    class Own:
        graph = "[rain][hose][wet|rain:hose]"
        log_density, sample = LAWN.log_density, LAWN.sample

    assert as_model(Own()).graph == LAWN.graph and as_model(LAWN) is LAWN
    for graph in (LAWN.graph, LAWN.graph.to_networkx(), Own.graph, "edges.csv", np.eye(2), {}):
        assert as_model(graph) is None


SIZES = {"alarm": (37, 46), "andes": (223, 338), "arth150": (107, 150), "asia": (8, 8), "barley": (48, 84)}
SIZES |= {"cancer": (5, 4), "child": (20, 25), "ecoli70": (46, 70), "hepar2": (70, 123)}
SIZES |= {"munin": (1041, 1397), "pigs": (441, 592), "sachs": (11, 17)}


def test_every_public_network_loads_at_its_published_size(data):
    models = {path.name: ikl.read_model(path) for path in (data / "networks").iterdir()}
    for name, model in models.items():
        assert (len(model.graph.nodes), len(model.graph.edges)) == SIZES[name.split(".")[0]]
    assert models["alarm.bifxml"].graph == models["alarm.bif.gz"].graph  # nine of its tables are permuted
    for name in ("alarm.net", "asia.xdsl"):
        assert_same(models[name], models[name.split(".")[0] + ".bif.gz"])


def test_public_networks_match_pgmpys_readers(data):
    from pgmpy.models import LinearGaussianBayesianNetwork
    from pgmpy.readwrite import BIFReader

    path = data / "networks" / "child.bif.gz"
    theirs = BIFReader(string=gzip.decompress(path.read_bytes()).decode()).get_model()
    assert_same(ikl.read_model(path), as_model(theirs))
    path = data / "networks" / "ecoli70.json"
    theirs = as_model(LinearGaussianBayesianNetwork.load(path))
    ours, other = (model.forms(theirs.graph.nodes) for model in (ikl.read_model(path), theirs))
    np.testing.assert_allclose(ours[0].toarray(), other[0].toarray())
    np.testing.assert_allclose(ours[1:], other[1:])


def test_agrum_lists_the_parents_of_an_xdsl_table_in_reverse(tmp_path):
    states = '<state id="no"/><state id="yes"/>'
    roots = "".join(f'<cpt id="{n}">{states}<probabilities>0.5 0.5</probabilities></cpt>' for n in "ab")
    child = (
        f'<cpt id="c">{states}<parents>a b</parents><probabilities>1 0 .9 .1 .8 .2 0 1</probabilities></cpt>'
    )
    for app, expected in ("GeNIe 4.1", 0.2), ("aGrUM 3.3.1", 0.1):
        signed = f'<extensions><genie app="{app}"/></extensions>'
        (tmp_path / "m.xdsl").write_text(f"<smile><nodes>{roots}{child}</nodes>{signed}</smile>")
        table = ikl.read_model(tmp_path / "m.xdsl").mechanisms["c"]
        assert table.probabilities[(*(int(parent == "a") for parent in table.parents), 1)] == expected


def test_a_graph_needs_no_usable_tables_and_other_formats_are_named(tmp_path):
    text = "variable a { type discrete [2] { x, y }; } variable b { type discrete [2] { x, y }; }"
    (tmp_path / "m.bif").write_text(text + "probability (a) { table 60, 40; } probability (b | a) { }")
    assert ikl.read_graph(tmp_path / "m.bif").edges == (("a", "b"),)
    for name, cause in ("m.bif", "sum"), ("m.dsc", "DSC.*write.bif"), ("m.uai", "UAI.*saveBN"):
        (tmp_path / name).touch()
        with pytest.raises(ikl.IKLError, match=cause):
            ikl.read_model(tmp_path / name)
