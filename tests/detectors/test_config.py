import subprocess
import sys

import pytest

from mqcli.detectors.config import WEIGHTS_FORMAT, ModelSpec, read_spec, serialize_spec
from mqcli.errors import FileError

STORED_FIELD_NAMES = """
    input_width classes width mlp_width heads dropout mlp_dropout pyramid levels embedding positions
    block_steps downsampling decoder activation neighbours curves head tower_layers norm_groups
    anchor_strides matching linear_path probe queries query_layers refines_segments decoding recipe
    clip_steps clip_overlap standardises sees_changes knows_names names_compete
    pooling_steps centering_steps sequence_model use_text_prior rescoring
    fills_clips_with_zeros convolves_padding projects_input first_point_steps
"""


def test_serialize_spec_uses_pinned_field_names():
    assert list(serialize_spec(ModelSpec(2, ("a",)))) == STORED_FIELD_NAMES.split()


@pytest.mark.parametrize("field_name", ["future_field", "zero_pad_clips"])
def test_read_spec_rejects_unknown_field(tmp_path, field_name):
    stored_spec = serialize_spec(ModelSpec(2, ("a",))) | {field_name: True}
    WEIGHTS_FORMAT.write(tmp_path / "w.safetensors", {}, {"spec": stored_spec})
    with pytest.raises(FileError, match=f"unknown fields.*{field_name}"):
        read_spec(tmp_path / "w.safetensors")


def test_configuration_modules_do_not_import_torch():
    code = (
        "import sys; from mqcli.detectors import config, postprocessing, presets, settings; "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
