import pytest

from stages.errors import InputError
from stages.model.loading.registry import BUNDLED_CHECKPOINTS, load_cached_first, read_model_card


def test_uncached_model_is_downloaded():
    def load_encoder(name, local_files_only=False):
        if local_files_only:
            raise OSError
        return name

    assert load_cached_first(load_encoder, "encoder") == "encoder"


def test_model_card_cannot_remove_licenses(tmp_path):
    (tmp_path / "card.toml").write_text("weights = 'naver-ai/seoul-world-model'\nlicences = []\n")
    with pytest.raises(InputError, match="Unknown setting 'licences'"):
        read_model_card(str(tmp_path / "card.toml"))


def test_bundled_weights_total_less_than_30_mb():
    package = BUNDLED_CHECKPOINTS["mini"].parents[2]
    assert package.name == "stages"
    paths = [path for suffix in ("safetensors", "npz") for path in package.rglob(f"*.{suffix}")]
    assert sum(path.stat().st_size for path in paths) < 30e6
