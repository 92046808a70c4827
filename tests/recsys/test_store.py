from types import SimpleNamespace

from rlinfer import recsys
from rlinfer.recsys.store import Store
from rlinfer.recsys.trial import Trial

# The name and the measures of a run saved in format 1. Every release must still resume from it.
NAME = "Random-seed0-e94fcdd56fc7dc8a2f4d.json"
CONTENTS = '{"trial": {"format": 1}, "measures": {"Random": {"depth": 19.5, "ild": NaN}}}'


def test_a_run_saved_in_format_1_is_found_and_read(tmp_path):
    (tmp_path / NAME).write_text(CONTENTS)
    model = SimpleNamespace(fingerprint=lambda: "a model")
    trial = Trial(model, recsys.Configuration(), recsys.Settings(), "Random", 0)
    assert Store(tmp_path).load(trial)["Random"]["depth"] == 19.5
