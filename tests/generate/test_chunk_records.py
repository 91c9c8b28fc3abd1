"""The references of each chunk, which the panels show and the video record stores."""

from dataclasses import asdict
from unittest.mock import Mock

import pytest

from stages import generate
from stages.generate import GenerateSettings
from stages.generate.report import parse_report
from stages.grounding import Street
from stages.model.config import Layout, ModelFamily
from stages.store.results import list_video_records

SETTINGS = GenerateSettings(model="warp", size=(48, 32), fps=1, speed=1, look=90)


@pytest.mark.slow
def test_record_stores_references_of_every_chunk(town, write_route):
    route = write_route("walk.geojson", [(0, 10), (0, 30.5)])
    report = generate.run(town.db, route, SETTINGS, "frames/")
    assert [(chunk.start, chunk.stop) for chunk in report.chunks] == [(0, 13), (13, 21)]
    assert [town.positions[reference.id][1] for reference in report.chunks[0].references] == [10, 20]
    assert [town.positions[chunk.lookahead.id][1] for chunk in report.chunks] == [20, 30]
    assert (report.chunks[0].lookahead.heading, report.chunks[0].lookahead.hfov) == (90, 80)
    (record,) = list_video_records(town.db)
    assert record["report"]["chunks"] == [asdict(chunk) for chunk in report.chunks]
    del record["report"]["chunks"]
    assert parse_report(record["report"], route).chunks is None
    with_panels = generate.run(town.db, route, SETTINGS.model_copy(update={"panels": True}), "panels/")
    assert with_panels.chunks == report.chunks


@pytest.mark.slow
def test_recorded_references_are_those_that_conditioned_the_network(town, write_route, monkeypatch):
    from stages.rollout.pipelines import base

    encode_references = Mock(wraps=base.encode_semantic_references)
    encode_lookahead = Mock(wraps=base.encode_references)
    monkeypatch.setattr(base, "encode_semantic_references", encode_references)
    monkeypatch.setattr(base, "encode_references", encode_lookahead)
    # The first camera is over 5 m from every photo, so a hidden warm-up chunk shifts the chunks.
    route = write_route("walk.geojson", [(3, 15), (3, 35.5)])
    settings = SETTINGS.model_copy(update={"model": "mini", "device": "cpu", "look": 0.0, "snap": 0.0})
    chunks = generate.run(town.db, route, settings, "frames/").chunks
    _, *reference_ids = ([slot.id for slot in call.args[1]] for call in encode_references.call_args_list)
    _, *lookahead_ids = (call.args[1][0].id for call in encode_lookahead.call_args_list)
    assert [[reference.id for reference in chunk.references] for chunk in chunks] == reference_ids
    assert [chunk.lookahead.id for chunk in chunks] == lookahead_ids


@pytest.mark.slow
def test_released_model_has_its_own_chunks_and_references(town, monkeypatch):
    from stages.rollout import WorldModel

    town.add_street("a", stop=40, with_pixels=True)
    layout = Layout(width=64, height=32, history=2, length=3, references=3, windows=True, anchored=True)
    monkeypatch.setattr("stages.rollout.world_model.create_prompt_encoder", Mock())
    world = WorldModel(Mock(config=Mock(layout=layout, family=ModelFamily.WINDOWED_VAE)), guardrail=Mock())
    cameras = [town.make_camera(0, north) for north in range(1, 40)]
    chunks = list(world.iter_chunk_references(Street(town.build_index(), town.frame), cameras))
    assert [chunk.frames for chunk in chunks] == [range(17), range(17, 29), range(29, 39)]
    # These are the photos nearest to frames 5, 10 and 16, of which the first two are the same.
    assert [reference.camera.position[1] for reference in chunks[0].references] == pytest.approx([10, 20])
    assert [chunk.lookahead.camera.position[1] for chunk in chunks] == pytest.approx([20, 30, 40])
