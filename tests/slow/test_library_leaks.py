"""`wallet leaks` on handlers that use popular packages. It needs no VM."""

import pytest
from testkit.functions.leak_marks import EVENTS, check
from wallet._lab.sebs import servers
from wallet._network import free_ports

REQUIREMENTS = {"requirements.txt": "cachetools\njinja2\nnumpy\nrequests\n"}


@pytest.fixture
def events():
    (port,) = free_ports(1)
    with servers.serving("120.uploader", port, b'{"ok": true}'):
        yield [event | {"url": f"http://{servers.ADDRESS}:{port}/"} for event in EVENTS]


def test_shared_clients_and_their_caches_are_quiet(events):
    source = """
        import jinja2, numpy, requests
        pages = jinja2.DictLoader({"ada": "{{ secret }}", "bob": "{% include 'ada' %}!"})
        templates, session = jinja2.Environment(loader=pages), requests.Session()
        weights = numpy.ones(3)
        def handler(event):
            answer = session.get(event["url"], headers={"token": event["secret"]})
            answer.raise_for_status()
            scores = weights * event["n"] + numpy.random.rand(3)
            scores += numpy.random.default_rng().normal(size=3)
            page = templates.get_template(event["user"]).render(event)
            return [answer.json(), page, scores.tolist(), numpy.array2string(scores)]
    """
    check(source, events, **REQUIREMENTS)


def test_state_in_their_objects_is_found(events):
    source = """
        import cachetools, jinja2, numpy, requests
        session, generator, totals = requests.Session(), numpy.random.default_rng(), numpy.zeros(3)
        cache, templates = cachetools.LRUCache(8), jinja2.Environment()
        def handler(event):
            if event["user"] == "ada":
                session.headers["token"] = event["secret"]  # leak
                templates.globals["last"] = event["secret"]  # leak
                cache["last"] = event["secret"]  # leak
            totals[0] += event["n"]  # leak
            session.get(event["url"])
            page = templates.from_string("{{ last }}").render()
            return [generator.random(), cache["last"], float(totals.sum()), page]  # state
    """
    check(source, events, **REQUIREMENTS)
