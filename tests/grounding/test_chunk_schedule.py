import pytest

from stages.grounding import Street
from stages.grounding.chunk_schedule import ChunkSchedule, iter_chunk_references, render_warp_preview


def test_stream_is_padded_with_first_and_last_frame():
    chunks = list(ChunkSchedule(slots=8).iter_chunks(7))
    assert [chunk.frame_indices for chunk in chunks] == [[0, 0, 0, 0, 1, 2, 3, 4], [5, 6, 6, 6, 6, 6, 6, 6]]


def test_chunk_with_history_has_own_lead_in_and_overlaps_previous_chunk():
    first, second = ChunkSchedule(slots=4, history_slots=8).iter_chunks(12)
    assert first.frame_indices == [0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]
    assert second.frame_indices == [4, 4, 4, 4, 5, 6, 7, 8, 9, 10, 11, 11]


@pytest.mark.parametrize("history_slots", [0, 4, 8])
def test_each_frame_is_new_in_exactly_one_chunk(history_slots):
    schedule = ChunkSchedule(slots=8, history_slots=history_slots)
    for frame_count in range(1, 40):
        chunks = list(schedule.iter_chunks(frame_count))
        assert [index for chunk in chunks for index in chunk.new_frames] == list(range(frame_count))
        assert all(chunk.new_frames for chunk in chunks)
        assert schedule.count_chunks(frame_count) == len(chunks)


def test_references_and_preview_have_requested_width(town):
    ids = town.add_street("a", stop=20, with_pixels=True)
    street = Street(town.build_index(), town.frame)
    cameras = [town.make_camera(0, north) for north in range(21)]
    chunks = list(iter_chunk_references(street, cameras, ChunkSchedule(references=1), 32))
    assert [(chunk.frames, chunk.lookahead.id) for chunk in chunks] == [
        (range(13), ids[1]),
        (range(13, 21), ids[2]),
    ]
    assert [[reference.rgb.shape for reference in chunk.references] for chunk in chunks] == [
        [(24, 32, 3)]
    ] * 2
    assert render_warp_preview(street, cameras[3], 32).shape == (24, 32, 3)
