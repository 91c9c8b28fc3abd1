import numpy as np

from stages.depth.da3.views import PinholeViews, stack_views


def test_views_of_different_sizes_are_centered_and_padded():
    shapes = (1, 63, 112, 3), (8, 112, 112, 3), (1, 112, 84, 3)
    batch, regions = stack_views([PinholeViews(np.ones(shape, np.uint8), None, 90) for shape in shapes])
    assert batch.shape == (10, 112, 112, 3) and batch.sum() == sum(map(np.prod, shapes))
    assert regions[2] == np.s_[9:10, 0:112, 14:98] and all(batch[region].all() for region in regions)
